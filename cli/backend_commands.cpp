#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "backends/benchmark.h"
#include "backends/conformance.h"
#include "backends/peaks.h"
#include "backends/select.h"
#include "commands.h"
#include "core/text.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

void print_notes(Backend& backend) {
  for (const std::string& text : backend.take_notes()) std::cerr << "note: " << text << '\n';
}

}  // namespace

Ops ops_of(const Options& options, const std::stop_token& stop) {
  Ops ops = create_ops(options.backend, options.type, options.threads);
  ops.watch(stop);
  return ops;
}

int selftest(const Arguments& arguments, const std::stop_token& stop) {
  Ops ops = ops_of(arguments.options, stop);
  std::cout << ops.backend().name() << ": " << ops.backend().device() << '\n';
  int64_t failed = 0;
  std::vector<CheckResult> results = check_conformance(ops);
  for (const std::string& fault : ops.backend().faults()) results.push_back({"a fast path", fault});
  print_notes(ops.backend());
  for (const auto& [name, fault] : results) {
    failed += fault.empty() ? 0 : 1;
    if (!fault.empty()) std::cout << "FAIL " << name << ": " << fault << '\n';
    if (fault.empty() && arguments.verbose) std::cout << "ok   " << name << '\n';
  }
  std::cout << std::ssize(results) - failed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}

int bench(const Arguments& arguments, const std::stop_token& stop) {
  Ops ops = ops_of(arguments.options, stop);
  const std::vector<Measurement> measurements = measure_kernels(ops, arguments.filter);
  Peaks peaks(ops.backend());
  const double peak = peaks[ops.eight_bit().value_or(ops.type())];
  print_notes(ops.backend());
  if (arguments.json) {
    nlohmann::ordered_json kernels = nlohmann::ordered_json::object();
    for (const auto& [name, seconds, flops, type, passes, bandwidth] : measurements) {
      kernels[name] = {{"seconds", seconds}, {flops > 0 ? "flops" : "passes", flops > 0 ? flops : passes}};
      if (flops == 0) kernels[name]["bandwidth"] = bandwidth;
    }
    print_json({{"backend", ops.backend().name()},
                {"device", ops.backend().device()},
                {"type", ops.type_name()},
                {"peak_flops", peak},
                {"kernels", kernels}});
    return 0;
  }
  std::cout << ops.backend().device() << ", " << ops.type_name() << ", peak " << format_flops(peak) << "/s\n"
            << std::fixed;
  for (const auto& [name, seconds, flops, type, passes, bandwidth] : measurements) {
    std::cout << std::left << std::setw(22) << name << std::right << std::setw(9) << std::setprecision(2)
              << seconds * 1000 << " ms  ";
    if (flops == 0) {
      std::cout << passes << " plain passes, " << std::lround(100 / passes) << "% of " << format_bytes(bandwidth)
                << "/s";
    }
    if (flops > 0) std::cout << format_flops(flops / seconds) << "/s";
    if (flops > 0 && peak > 0) std::cout << ", " << std::lround(100 * flops / seconds / peaks[type]) << "% of peak";
    std::cout << '\n';
  }
  return 0;
}

}  // namespace mutoscope::cli
