#include "engine/plan_notes.h"

#include <algorithm>

#include "core/text.h"

namespace mutoscope {

std::string needs_of(const Plan& plan, const SizeUnit& unit) {
  std::string text =
      concat("the plan needs ", unit.shown(plan.peak_bytes), " of ", unit.shown(plan.available_bytes), ":");
  for (const Plan::Network& network : plan.networks) {
    if (network.peak_bytes > 0)
      text += concat(text.ends_with(':') ? " " : ", ", network.name, " ", unit.shown(network.peak_bytes));
  }
  if (plan.host_peak_bytes > 0)
    text += concat(". Beside the GPU, the machine needs ", unit.shown(plan.host_peak_bytes));
  return text;
}

Message remedies_for(const Plan& plan, const Message& ways_to_shrink, int64_t adapter_bytes, const SizeUnit& unit) {
  const Plan::Network& largest = *std::ranges::max_element(plan.networks, {}, &Plan::Network::peak_bytes);
  const bool reads_text = largest.name == "text_encoder" || largest.name == "connectors";
  Message remedies = reads_text && !ways_to_shrink.text().empty() ? "shorten the prompt" : ways_to_shrink;
  if (largest.name == "images") remedies = "scale the images down";
  if (adapter_bytes > largest.peak_bytes / 4)
    remedies = message(remedies, remedies.text().empty() ? "" : ", or ", "use fewer LoRAs, which hold ",
                       unit.shown(adapter_bytes));
  return remedies;
}

void note_squeezing(const Plan::Network& network, const SizeUnit& unit, const NoteSink& note) {
  if (network.streamed_bytes > 0) {
    note(concat(
        "the ", network.name, " does not fit in memory, so ", unit.shown(network.streamed_bytes), " of its ",
        unit.shown(network.weight_bytes), " is loaded again at every step",
        network.pinned_bytes > 0 ? concat(", ", unit.shown(network.pinned_bytes), " of it from pinned memory") : ""));
  }
  if (network.tiles > 1)
    note(concat("whole frames do not fit in memory, so they are ",
                network.name.ends_with("encoder") ? "encoded" : "decoded", " in ", network.tiles, " tiles"));
}

}  // namespace mutoscope
