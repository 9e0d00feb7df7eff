#include "report.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "answers.h"
#include "api/requests.h"
#include "backends/peaks.h"
#include "backends/select.h"
#include "core/text.h"
#include "settings/json_settings.h"
#include "settings/record.h"

namespace mutoscope::cli {
namespace {

using nlohmann::ordered_json;

template <typename Number>
Number total(const Plan& plan, Number Plan::Network::* field) {
  Number sum = 0;
  for (const Plan::Network& network : plan.networks) sum += network.*field;
  return sum;
}

// The result has rank 0's plan, and then those of the other ranks.
std::vector<Plan> ranks_of(const Plan& plan) {
  std::vector<Plan> all{plan};
  all.insert(all.end(), plan.other_ranks.begin(), plan.other_ranks.end());
  return all;
}

ordered_json settings_of(const Arguments& arguments, const Report& report) {
  ordered_json settings = mutoscope::settings_of(arguments.options, report.settings);
  for (const Lora& lora : report.settings.loras) {
    ordered_json& object = settings["loras"].emplace_back();
    object = {{"path", lora.path}, {"strengths", lora.strengths}, {"experts", name_of(lora.experts)}};
    if (lora.stages == Stages::second) object["stage"] = 2;
    if (lora.from_frame) object["from_frame"] = *lora.from_frame;
    if (!lora.blocks.empty()) object["blocks"] = lora.blocks;
    if (!lora.layers.empty()) object["layers"] = lora.layers;
  }
  if (is_to_be_rewritten(arguments.request)) settings["rewriter"] = arguments.request.rewriter;
  const Launch& launch = arguments.launch;
  if (const int64_t ranks = launch.planned_ranks.value_or(launch.world->everyone()->size()); ranks > 1) {
    settings["ranks"] = ranks;
    settings["guidance_ranks"] = report.guidance_ranks;
    settings["sequence_ranks"] = report.sequence_ranks;
  }
  settings["backend"] = report.backend;
  settings["type"] = report.type;
  return settings;
}

ordered_json plan_of(const Plan& plan) {
  ordered_json networks = ordered_json::object();
  for (const Plan::Network& network : plan.networks) {
    networks[network.name] = {{"tensors_used", network.tensors_used},
                              {"tensors_spare", network.tensors_spare},
                              {"weight_bytes", network.weight_bytes},
                              {"peak_bytes", network.peak_bytes},
                              {"flops", network.flops},
                              {"streamed_bytes", network.streamed_bytes},
                              {"tiles", network.tiles},
                              {"traffic_bytes", network.traffic_bytes}};
    if (plan.host_peak_bytes == 0) continue;
    networks[network.name].update({{"host_bytes", network.host_bytes}, {"pinned_bytes", network.pinned_bytes}});
  }
  ordered_json whole{{"networks", networks},
                     {"flops", total(plan, &Plan::Network::flops)},
                     {"traffic_bytes", total(plan, &Plan::Network::traffic_bytes)},
                     {"peak_bytes", plan.peak_bytes},
                     {"available_bytes", plan.available_bytes}};
  if (plan.host_peak_bytes > 0)
    whole.update({{"host_peak_bytes", plan.host_peak_bytes}, {"host_available_bytes", plan.host_available_bytes}});
  return whole;
}

std::string pieces_of(const Plan::Network& network, const SizeUnit& unit) {
  if (network.streamed_bytes > 0) return unit.shown(network.streamed_bytes);
  return network.tiles > 1 ? concat(network.tiles, " tiles") : "";
}

// The first cell is aligned left, and the others right.
void print_row(std::ostream& out, const std::vector<std::string>& cells) {
  for (const std::string& cell : cells)
    out << (&cell == cells.data() ? std::left : std::right) << std::setw(14) << cell;
  out << '\n';
}

void print_ranks(std::ostream& out, const Plan& plan, const SizeUnit& unit) {
  out << '\n';
  print_row(out, {"rank", "weights", "peak memory", "work", "streamed", "traffic"});
  for (int rank = 0; const Plan& one : ranks_of(plan)) {
    print_row(out,
              {std::to_string(rank++), unit.shown(total(one, &Plan::Network::weight_bytes)), unit.shown(one.peak_bytes),
               format_flops(total(one, &Plan::Network::flops)), unit.shown(total(one, &Plan::Network::streamed_bytes)),
               unit.shown(static_cast<int64_t>(total(one, &Plan::Network::traffic_bytes)))});
  }
}

}  // namespace

void print_json(const ordered_json& object) {
  std::cout << object.dump(-1, ' ', false, ordered_json::error_handler_t::replace) << '\n';
}

ordered_json stages_of(const Report::Seconds& seconds) {
  return {{"load", seconds.load}, {"text", seconds.text}, {"denoise", seconds.denoise}, {"decode", seconds.decode}};
}

ordered_json costs_of(const Report& report) {
  ordered_json object{{"device", report.device},
                      {"plan", plan_of(report.plan)},
                      {"seconds", stages_of(report.seconds)},
                      {"peak_bytes", report.peak_bytes}};
  if (report.plan.other_ranks.empty()) return object;
  for (const Plan& rank : ranks_of(report.plan)) object["plan"]["ranks"].push_back(plan_of(rank));
  return object;
}

ordered_json report_as_json(const Arguments& arguments, const Report& report) {
  ordered_json object{{"summary", report.summary}, {"settings", settings_of(arguments, report)}};
  if (arguments.dry_run) object.update(answers_of(report));
  object.update(costs_of(report));
  if (report.frames > 0) object["frames"] = report.frames;
  if (const Report::Cache& cache = report.cache; report.settings.cache_mode == "flowcache" && !arguments.dry_run) {
    object["cache"] = {{"steps", cache.steps},
                       {"reused_steps", cache.reused_steps},
                       {"compressions", cache.compressions},
                       {"dropped_tokens", cache.dropped_tokens},
                       {"compression_seconds", cache.compression_seconds}};
  }
  for (const Report::Operation& operation : report.operations) {
    if (operation.name == "save_state") object["saves"] = {{"count", operation.calls}, {"seconds", operation.seconds}};
  }
  if (report.attention) object["attention"] = json_of(*report.attention);
  if (!arguments.dry_run) object["output"] = report.settings.output;
  return object;
}

void print_plan(std::ostream& out, const Arguments& arguments, const Report& report) {
  if (arguments.dry_run) print_answers(out, report, arguments.launch.size_unit);
  const ordered_json settings = settings_of(arguments, report);
  for (const auto& setting : settings.items()) {
    const ordered_json& value = setting.value();
    out << std::left << std::setw(22) << setting.key() + ' '
        << (value.is_string() ? value.get<std::string>() : value.dump()) << '\n';
  }
  print_needs(out, report, arguments.launch.size_unit);
}

void print_needs(std::ostream& out, const Report& report, const SizeUnit& unit) {
  out << std::left << std::setw(22) << "device" << report.device << "\n\n";

  const Plan& plan = report.plan;
  int64_t tensors = 0;
  const bool several = !plan.other_ranks.empty();
  const bool on_gpu = plan.host_peak_bytes > 0;
  const auto print_network = [&](std::vector<std::string> cells, const std::string& host, const std::string& pinned) {
    if (on_gpu) cells.insert(cells.end(), {host, pinned});
    print_row(out, cells);
  };
  print_network({several ? "on rank 0" : "network", "tensors used", "not needed", "weights",
                 on_gpu ? "GPU memory" : "peak memory", "work", "streamed"},
                "host memory", "of it pinned");
  for (const Plan::Network& network : plan.networks) {
    print_network({network.name, std::to_string(network.tensors_used), std::to_string(network.tensors_spare),
                   unit.shown(network.weight_bytes), unit.shown(network.peak_bytes), format_flops(network.flops),
                   pieces_of(network, unit)},
                  unit.shown(network.host_bytes), network.pinned_bytes > 0 ? unit.shown(network.pinned_bytes) : "");
    // An encoder shares its file with the decoder.
    const bool counted = network.name.ends_with("vae_encoder") && report.settings.decode;
    if (!counted) tensors += network.tensors_used + network.tensors_spare;
  }
  if (several) print_ranks(out, plan, unit);
  double flops = 0;
  int64_t peak = 0;
  for (const Plan& rank : ranks_of(plan)) {
    flops += total(rank, &Plan::Network::flops);
    peak = std::max(peak, rank.peak_bytes);
  }
  out << "\nAll " << tensors << " tensors are accounted for. The job is " << format_flops(flops) << ", and "
      << (several ? "a rank needs up to " : "needs ") << unit.shown(peak)
      << (on_gpu ? " of the GPU's memory: it " : " of memory: it ")
      << (peak <= plan.available_bytes ? "fits" : "does not fit") << " in the " << unit.shown(plan.available_bytes)
      << " available" << (several ? " to each" : "") << ".\n";
  if (!on_gpu) return;
  out << "It needs " << unit.shown(plan.host_peak_bytes) << " of the host's memory, and this machine has "
      << unit.shown(plan.host_available_bytes) << " free.\n";
}

void print_profile(std::ostream& out, const Arguments& arguments, const Report& report) {
  const Ops ops = create_ops(report.backend, report.type, arguments.options.threads);
  Peaks peaks(ops.backend());
  std::vector<Report::Operation> operations = report.operations;
  std::ranges::sort(operations, std::greater(), &Report::Operation::seconds);
  size_t width = 0;
  for (const Report::Operation& operation : operations) width = std::max(width, operation.name.size());
  const auto padded = [width](const std::string& name) { return concat(std::left, std::setw(width), name); };
  print_row(out, {padded("operation"), "calls", "seconds", "GFLOP/s", "of peak"});
  for (const auto& [name, calls, seconds, flops] : operations) {
    const double rate = flops > 0 ? flops / seconds : 0;
    const double peak = rate > 0 ? peaks[ops.type_of(name)] : 0;
    print_row(out, {padded(name), std::to_string(calls), concat(std::fixed, std::setprecision(3), seconds),
                    rate > 0 ? concat(std::fixed, std::setprecision(1), rate / 1e9) : "",
                    peak > 0 ? concat(std::lround(100 * rate / peak), "%") : ""});
  }
}

}  // namespace mutoscope::cli
