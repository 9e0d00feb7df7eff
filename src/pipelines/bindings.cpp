#include "pipelines/bindings.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <set>

#include "adapters/keys.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "pipelines/parts/component.h"

namespace mutoscope {
namespace {

AdapterBank::Mode mode_named(const std::string& name, const Ops& ops) {
  // A small change is lost in the noise of rounding the weights to 8 bits.
  if (name == "at_runtime" || (name == "auto" && ops.eight_bit())) return AdapterBank::Mode::side_branch;
  if (name == "auto" || name == "immediately") return AdapterBank::Mode::fused;
  throw InputError(concat("--lora-apply-mode ", quote(name), " is unknown. Use auto, immediately or at_runtime"));
}

void check_strength(const std::string& adapter, double strength) {
  if (!(std::abs(strength) <= 1e30))
    throw InputError(concat(adapter, ": the strength ", strength, " is not a finite number"));
}

// Moves the layers that belong to the text network into an adapter of their own.
AdapterFile take_text_layers(AdapterFile& whole, const Recipe& recipe) {
  AdapterFile part{.name = whole.name, .source = whole.source};
  std::erase_if(whole.changes, [&](const Change& change) {
    const std::optional<std::string> layer = recipe.text_layer(underscored(change.path));
    if (layer) part.changes.emplace_back(change).path = *layer;
    return layer.has_value();
  });
  if (whole.changes.empty())
    std::tie(part.unknown_keys, part.skipped_keys) = std::tie(whole.unknown_keys, whole.skipped_keys);
  return part;
}

// A layer's factors are mapped, scaled, stacked and packed, and Q, K and V are rebuilt together.
int64_t fusing_bytes_of(const AdapterFile& adapter) {
  constexpr int64_t kCopies = 8;
  int64_t largest = 0;
  for (const Change& change : adapter.changes) {
    const auto& [up, down] = change.delta.first;
    largest = std::max(largest, down.count() + (up ? up.count() : 0));
  }
  return kCopies * largest * size_of(DType::f32);
}

// A transformer keeps the reader's own message, which says how to make an adapter of it.
AdapterFile read_or_identify(const std::string& path, int64_t most_copied) try {
  return read_adapter(path, most_copied);
} catch (const InputError& error) {
  if (std::string_view(error.what()).find("looks like a checkpoint") == std::string_view::npos) throw;
  const parts::Contents contents = parts::Contents::read(path);
  if (contents.components.empty() || contents.components[0].kind->part == "transformer") throw;
  contents.refuse("--lora needs an adapter");
}

std::string stem_of(const std::string& path) {
  const std::filesystem::path normal = std::filesystem::path(path).lexically_normal();
  return normal.has_filename() ? normal.stem() : normal.parent_path().filename();
}

}  // namespace

// Ids start at random, so that one pipeline's handle is never taken for another's.
Bindings::Bindings(const ModelFolder& model, const Recipe& recipe, Networks& networks, const std::string& mode)
    : model_(model),
      recipe_(recipe),
      networks_(networks),
      mode_(mode_named(mode, networks.ops())),
      next_id_((uint64_t{std::random_device()()} << 32) + 1) {}

Adapter Bindings::add(const std::string& path, const AdapterOptions& options, int64_t most_copied,
                      const NoteSink& note) {
  check_strength(path, options.strength);
  AdapterFile file = read_or_identify(path, most_copied);
  const AdapterFile text_part = take_text_layers(file, recipe_);
  Registered registered{file.files, file.source, std::max(fusing_bytes_of(file), fusing_bytes_of(text_part))};
  std::set<std::string> weights;
  std::set<std::string> skipped;
  std::set<std::string> notes;
  const auto prepare = [&](const AdapterFile& part, const WeightSet& network, const AdapterBank& bank) {
    Match match = Matcher(network.checkpoint()).match(part, options.allow_unmatched);
    for (const auto& [tensor, patches] : match.patches) weights.insert(tensor);
    for (const auto* names : {&match.unmatched, &match.skipped}) skipped.insert(names->begin(), names->end());
    for (const std::string& text : notes_on(part, match)) notes.insert(text);
    return bank.prepare(part, std::move(match));
  };
  for (const Expert expert : file.changes.empty() ? std::vector<Expert>() : recipe_.experts()) {
    WeightSet& network = recipe_.transformer(networks_, expert).weights;
    is_quantized_ = is_quantized_ || std::ranges::any_of(network.all(), &Weight::stays_quantized);
    registered.entries[expert] = prepare(file, network, banks_.try_emplace(expert, network, mode_).first->second);
  }
  if (!text_part.changes.empty()) {
    WeightSet& network = recipe_.text_network(networks_)->weights;
    // Its weights are loaded anew for every prompt, so a side branch would save nothing.
    if (!text_bank_) text_bank_.emplace(network, AdapterBank::Mode::fused);
    registered.text_entry = prepare(text_part, network, *text_bank_);
  }
  std::ranges::for_each(notes, note);
  registered_.emplace(next_id_, std::move(registered));
  return {.id = next_id_++,
          .name = options.name.empty() ? stem_of(path) : options.name,
          .strength = options.strength,
          .weights = {weights.begin(), weights.end()},
          .skipped = {skipped.begin(), skipped.end()}};
}

void Bindings::remove(const Adapter& adapter) {
  check_registered(adapter);
  std::erase_if(current_, [&](const Binding& binding) { return binding.adapter.id == adapter.id; });
  registered_.erase(adapter.id);
}

std::vector<std::string> Bindings::bindable_weights() {
  std::set<std::string> names;
  for (const Weight& weight : recipe_.transformer(networks_, Expert::low_noise).weights.all()) {
    for (const Piece& piece : weight.declaration().layout) names.insert(piece.name);
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> Bindings::files() const {
  std::vector<std::string> paths;
  for (const auto& [id, registered] : registered_)
    paths.insert(paths.end(), registered.files.begin(), registered.files.end());
  return paths;
}

int64_t Bindings::bytes() const {
  const bool on_host = networks_.ops().backend().place() == Place::host;
  // A side branch holds the factors again, perhaps twice as wide, and with zeros where Q, K and V are fused.
  const int64_t branches =
      mode_ == AdapterBank::Mode::side_branch || is_quantized_ ? 3 * std::ssize(recipe_.experts()) : 0;
  int64_t total = 0;
  for (const auto& [id, registered] : registered_) {
    total += registered.fusing_bytes;
    total +=
        (branches + (on_host && !registered.source.is_mapped() ? 1 : 0)) * std::ssize(registered.source.contents());
  }
  return total;
}

bool Bindings::change_by_frame() const {
  return std::ranges::any_of(current_, [](const Binding& one) { return one.from_frame > 0 || one.until_frame; });
}

bool Bindings::change() const {
  return change_by_frame() ||
         std::ranges::any_of(current_, [](const Binding& one) { return one.strengths.size() > 1; });
}

void Bindings::choose(std::vector<Binding> bindings) {
  for (Binding& binding : bindings) {
    check_registered(binding.adapter);
    if (binding.strengths.empty()) binding.strengths = {binding.adapter.strength};
    for (const double strength : binding.strengths) check_strength(binding.adapter.name, strength);
    if (binding.from_frame < 0 || binding.until_frame.value_or(binding.from_frame) < binding.from_frame)
      throw InputError(binding.adapter.name +
                       ": its frames must start at 0 or later, and end no earlier than they start");
    if (binding.experts == Experts::high_noise && recipe_.experts().size() == 1) {
      throw InputError(concat(binding.adapter.name, ": is aimed at the high-noise expert, but ", model_.folder().path(),
                              " has one transformer. Use --lora"));
    }
  }
  current_ = std::move(bindings);
}

bool Bindings::apply(const Moment& moment) {
  const Expert expert = moment.expert;
  if (!banks_.contains(expert)) return false;
  const Experts other = expert == Expert::high_noise ? Experts::low_noise : Experts::high_noise;
  std::vector<AdapterBank::Bound> bound;
  for (const auto& [adapter, strengths, aim, stages, from_frame, until_frame] : current_) {
    if (moment.frame < from_frame || (until_frame && moment.frame >= *until_frame)) continue;
    if (aim == other || stages == (moment.second_stage_step ? Stages::first : Stages::second)) continue;
    if (registered_.at(adapter.id).entries.empty()) continue;
    const int64_t step = stages == Stages::second ? *moment.second_stage_step : moment.step;
    const double strength = strengths[std::min(step, std::ssize(strengths) - 1)];
    bound.push_back({registered_.at(adapter.id).entries.at(expert), static_cast<float>(strength)});
  }
  return banks_.at(expert).bind(std::move(bound));
}

void Bindings::apply_to_text(const NoteSink& note) {
  if (!text_bank_) return;
  std::vector<AdapterBank::Bound> bound;
  for (const Binding& binding : current_) {
    const auto& entry = registered_.at(binding.adapter.id).text_entry;
    if (entry && binding.stages == Stages::second) {
      note(concat(binding.adapter.name,
                  ": its text layers are not used, since the prompt is read before the second stage"));
    } else if (entry) {
      bound.push_back({entry, static_cast<float>(binding.strengths[0])});
    }
  }
  text_bank_->bind(std::move(bound));
}

void Bindings::apply_to_all() {
  for (const Expert expert : recipe_.experts()) apply({expert, 0});
}

void Bindings::check_registered(const Adapter& adapter) const {
  if (!registered_.contains(adapter.id))
    throw InputError(concat("the adapter ", quote(adapter.name), " is not registered with this pipeline"));
}

}  // namespace mutoscope
