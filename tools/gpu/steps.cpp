// Runs a job without decoding it, and prints as JSON how long its loading and each of its steps took.
//
//     mutoscope-steps [NAME=VALUE...]
//
// A name is that of an option or a setting, as in a video's record. "lora" adds a LoRA.
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "platform/machine.h"
#include "settings/json_settings.h"

namespace {

using namespace mutoscope;

void set(const std::string& name, const std::string& value, Options& options, Request& request) {
  if (name == "lora") {
    request.loras.push_back({value});
  } else if (name == "max_memory") {
    options.max_memory = std::stoll(value);
  } else if (const Setting* setting = find_setting(name)) {
    read_setting(request, *setting, value);
  } else {
    options.*std::get<std::string Options::*>(option_named(name).field) = value;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  Request request{.decode = false};
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc))
    set(word.substr(0, word.find('=')), word.substr(word.find('=') + 1), options, request);

  // A whole number of steps is last reported as the next step starts, when the device has finished the one before.
  const Stopwatch clock;
  std::map<double, double> starts;
  nlohmann::json result{{"notes", nlohmann::json::array()}};
  Pipeline pipeline(options);
  const Report report =
      pipeline.generate(request, {.on_progress =
                                      [&](const Progress& progress) {
                                        if (progress.stage == "denoise") starts[progress.done] = clock.seconds();
                                      },
                                  .on_note = [&](const std::string& note) { result["notes"].push_back(note); }});
  const auto steps = static_cast<int>(report.settings.steps.value_or(0));
  starts[steps] = clock.seconds();

  for (int step = 0; step < steps; ++step) result["steps"].push_back(starts[step + 1] - starts[step]);
  for (const auto& [name, calls, seconds, flops] : report.operations) result["operations"][name] = {seconds, flops};
  for (const Plan::Network& network : report.plan.networks) {
    if (network.name != "transformer") continue;
    result["weight_bytes"] = network.weight_bytes;
    result["streamed_bytes"] = network.streamed_bytes;
  }
  result["peak_bytes"] = report.plan.peak_bytes;
  result["host_bytes"] = {report.plan.host_peak_bytes, report.peak_bytes};
  result["load"] = report.seconds.load;
  result["type"] = report.type;
  if (report.attention) result["attention"] = {report.attention->density, report.attention->error};
  std::cout << result << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
