#include "answers.h"

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/text.h"
#include "engine/estimate.h"
#include "progress.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

std::string size_in_words(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

double sum_of(const Report::Seconds& seconds) { return seconds.load + seconds.text + seconds.denoise + seconds.decode; }

std::string memory_answer(const Report& report, const SizeUnit& unit) {
  if (report.refusal) return concat("It does not fit: ", report.refusal->text(), ".");
  const Plan& plan = report.plan;
  int64_t peak = plan.peak_bytes;
  for (const Plan& rank : plan.other_ranks) peak = std::max(peak, rank.peak_bytes);
  std::string text =
      concat("It fits. ", plan.other_ranks.empty() ? "It" : "A rank", " needs ", unit.shown(peak), " of the ",
             unit.shown(plan.available_bytes), " available", plan.host_peak_bytes > 0 ? " on the GPU." : ".");
  const auto streams = [](const Plan::Network& one) { return is_transformer(one) && one.streamed_bytes > 0; };
  if (std::ranges::any_of(plan.networks, streams)) text += " To fit, it loads some weights again at every step.";
  return text;
}

std::vector<std::string> time_answer(const Report& report) {
  if (!report.estimate) return {"There is no estimate, since the device is not here to be timed."};
  const auto& [load, text, denoise, decode] = *report.estimate;
  const std::string total = format_roughly(sum_of(*report.estimate));
  if (is_too_small_to_time(report.plan)) return {concat("Perhaps ", total, ". So small a model is not timed.")};
  return {concat("About ", total, " on this machine."),
          concat("That is ", format_roughly(text), " for the prompt and inputs, ", format_roughly(load), " to load, ",
                 format_roughly(denoise), " to sample",
                 report.settings.decode ? concat(", ", format_roughly(decode), " to decode.") : ".")};
}

std::vector<std::string> assumptions_of(const Report& report) {
  const Request& settings = report.settings;
  std::vector<std::string> all;
  if (!report.estimate) return all;
  if (report.download_bytes > 0) all.emplace_back("The download is not counted.");
  if (report.rewriter_plan) all.emplace_back("Rewriting the prompt is not counted.");
  if (!report.plan.other_ranks.empty())
    all.emplace_back("This assumes that each rank has a device like this one, and that their exchanges take no time.");
  if (settings.attention_error) {
    all.emplace_back("This counts attention as dense, since what can be skipped is not known beforehand.");
  } else if (settings.attention_density) {
    all.emplace_back("This assumes that sparse attention saves all the time of the blocks that it skips.");
  }
  if (settings.cache_mode == "flowcache") all.emplace_back("This counts every step, and FlowCache may skip some.");
  return all;
}

}  // namespace

void print_answers(std::ostream& out, const Report& report, const SizeUnit& unit) {
  const auto answer = [&out](const char* question, const std::string& text) {
    out << std::left << std::setw(10) << question << text << '\n';
  };
  answer("Download", report.download_bytes > 0 ? size_in_words(report.download_bytes) + "." : "Nothing.");
  answer("Memory", memory_answer(report, unit));
  for (const char* question = "Time"; const std::string& line : time_answer(report))
    answer(std::exchange(question, ""), line);
  for (const std::string& assumption : assumptions_of(report)) answer("", assumption);
  out << '\n';
}

nlohmann::ordered_json answers_of(const Report& report) {
  nlohmann::ordered_json object{{"download_bytes", report.download_bytes}, {"fits", !report.refusal}};
  if (report.refusal) object["refusal"] = report.refusal->text();
  object["estimate"] = nullptr;
  if (!report.estimate) return object;
  object["estimate"] = stages_of(*report.estimate);
  object["estimate"].update({{"total", sum_of(*report.estimate)}, {"assumptions", assumptions_of(report)}});
  return object;
}

}  // namespace mutoscope::cli
