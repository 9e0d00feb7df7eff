#include "engine/bindings.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <ranges>

#include "adapters/model_match.h"
#include "core/text.h"
#include "model_files/component.h"
#include "mutoscope/error.h"
#include "settings/checks.h"
#include "settings/loras.h"

namespace mutoscope {
namespace {

AdapterBank::Mode mode_named(const std::string& name, const Ops& ops) {
  // A small change is lost in the noise of rounding the weights to 8 bits.
  if (name == "at_runtime" || (name == "auto" && ops.eight_bit())) return AdapterBank::Mode::side_branch;
  if (name == "auto" || name == "immediately") return AdapterBank::Mode::fused;
  throw InputError(concat("--lora-apply-mode ", unknown_choice(name, option_named("adapter_mode").choices)));
}

void check_strength(const std::string& adapter, double strength) {
  if (!(std::abs(strength) <= 1e30))
    throw InputError(concat(adapter, ": the strength ", strength, " is not a finite number"));
}

// A layer's factors are mapped, scaled, stacked and packed, with those of Q, K and V handled together. Fusing makes
// these copies, and so does each matmul of a side branch.
int64_t fusing_bytes_of(const AdapterFile& adapter) {
  constexpr int64_t kCopies = 8;
  int64_t largest = 0;
  for (const Change& change : adapter.changes) {
    const auto& [up, down] = change.delta.first;
    largest = std::max(largest, down.count() + (up ? up.count() : 0));
  }
  return kCopies * largest * size_of(DType::f32);
}

// A LoRA with layers for both a transformer and a transformer_ref keeps those of `own_keys`. Any other serves either.
AdapterFile for_one_transformer(AdapterFile file, NetworkKind own_keys) {
  const auto is_for_either = [](const Change& change) { return change.style.network <= NetworkKind::transformer_ref; };
  if (networks_named_by(file).contains(own_keys))
    std::erase_if(file.changes,
                  [&](const Change& change) { return is_for_either(change) && change.style.network != own_keys; });
  for (Change& change : file.changes) {
    if (is_for_either(change)) change.style.network = NetworkKind::transformer;
  }
  return file;
}

LayerLimit limit_of(const Binding& binding) { return {binding.blocks, binding.layers}; }

std::string stem_of(const std::string& path) {
  const std::filesystem::path normal = std::filesystem::path(path).lexically_normal();
  return normal.has_filename() ? normal.stem() : normal.parent_path().filename();
}

}  // namespace

AdapterFile read_or_identify(const std::string& path, const AdapterReading& reading, Families families) try {
  return read_adapter(path, reading);
} catch (const InputError& error) {
  if (std::string_view(error.what()).find("looks like a checkpoint") == std::string_view::npos) throw;
  const parts::Contents contents = parts::Contents::read(path, families);
  if (contents.components.empty() || contents.components[0].format->part == "transformer") throw;
  contents.refuse(message("{loras} needs a LoRA"));
}

// Ids start at random, so that one pipeline's handle is never taken for another's.
Bindings::Bindings(const ModelFolder& model, const Recipe& recipe, Networks& networks, const std::string& mode)
    : model_(model),
      recipe_(recipe),
      networks_(networks),
      mode_(mode_named(mode, networks.ops())),
      next_id_((uint64_t{std::random_device()()} << 32) + 1) {}

Adapter Bindings::add(const AdapterFile& file, const AdapterOptions& options, const AdapterReading& reading,
                      const NoteSink& note) {
  const std::string& path = file.name;
  check_strength(path, options.strength);
  Registered registered{file.files, file.source, reading.most_copied,    fusing_bytes_of(file), networks_named_by(file),
                        {},         file,        options.allow_unmatched};
  const ModelMatch match = prepare(registered, {});
  std::set<std::string> weights;
  for (const auto& [kind, own] : match.networks) {
    for (const auto& [tensor, patches] : own.patches) weights.insert(tensor);
  }
  std::set<std::string> skipped(match.skipped.begin(), match.skipped.end());
  skipped.insert(match.unmatched.begin(), match.unmatched.end());
  std::ranges::for_each(match.notes(file), note);
  registered_.emplace(next_id_, std::move(registered));
  return {.id = next_id_++,
          .name = options.name.empty() ? stem_of(path) : options.name,
          .strength = options.strength,
          .weights = {weights.begin(), weights.end()},
          .skipped = {skipped.begin(), skipped.end()}};
}

ModelMatch Bindings::prepare(Registered& registered, const LayerLimit& limit) {
  const KnownNames known = tensor_names_of(model_.families());
  const Checkpoint* transformer =
      limit.is_none() ? nullptr : &recipe_.transformer(networks_, Expert::low_noise).weights.checkpoint();
  const AdapterFile file = for_one_transformer(limited(registered.file, limit, known, transformer), own_keys_);
  const std::map<NetworkKind, WeightSet*> networks = networks_for(file);
  ModelMatcher matcher(model_.folder().path(), known);
  for (const auto& [kind, network] : networks) matcher.add(kind, network->checkpoint());
  ModelMatch match = matcher.match(file);
  match.leave_out_text_tables(file, registered.allow_unmatched);
  if (!registered.allow_unmatched) match.refuse_unmatched(file);
  Entries entries;
  for (const auto& [kind, own] : match.networks) {
    // A text network is loaded anew for every prompt, so a side branch would save nothing but 8-bit rounding.
    const bool keeps_mode = is_a_transformer(kind) || networks_.ops().eight_bit();
    const AdapterBank& bank =
        banks_.try_emplace(kind, *networks.at(kind), keeps_mode ? mode_ : AdapterBank::Mode::fused).first->second;
    entries[kind] = bank.prepare(file, own);
  }
  registered.parts[limit] = std::move(entries);
  return match;
}

const Bindings::Entries& Bindings::entries_of(const Binding& binding) const {
  return registered_.at(binding.adapter.id).parts.at(limit_of(binding));
}

void Bindings::drop_unbound_parts() {
  std::set<std::pair<uint64_t, LayerLimit>> bound;
  for (const Binding& binding : current_) bound.emplace(binding.adapter.id, limit_of(binding));
  for (auto& [id, registered] : registered_)
    std::erase_if(registered.parts,
                  [&](const auto& part) { return !part.first.is_none() && !bound.contains({id, part.first}); });
}

void Bindings::use_transformer(const std::string& subfolder) {
  if (subfolder == subfolder_) return;
  subfolder_.clear();
  networks_.release();
  if (auto bank = banks_.extract(NetworkKind::transformer)) bank.mapped().bind({});
  for (auto& [id, registered] : registered_) {
    for (auto& [limit, entries] : registered.parts) entries.erase(NetworkKind::transformer);
  }
  networks_.use_transformer(model_.is_replaced("transformer") ? "transformer" : subfolder);
  own_keys_ =
      subfolder == name_of(NetworkKind::transformer_ref) ? NetworkKind::transformer_ref : NetworkKind::transformer;
  for (auto& [id, registered] : registered_) {
    for (const LayerLimit& limit : std::views::keys(registered.parts)) prepare(registered, limit);
  }
  subfolder_ = subfolder;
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

std::string Bindings::digest_of_scales() const {
  std::string scales;
  for (const Binding& binding : current_) {
    for (const Change& change : registered_.at(binding.adapter.id).file.changes)
      scales += concat(std::hexfloat, change.delta.scale, " ");
  }
  return digest(scales);
}

void Bindings::check_unchanged() const {
  for (const Binding& binding : current_) registered_.at(binding.adapter.id).source.check_unchanged();
}

// A plan counts the copy that the job would make.
int64_t Bindings::copied_bytes(const Registered& registered, std::optional<int64_t> most_copied) const {
  const int64_t size = std::ssize(registered.source.contents());
  const bool on_host = networks_.ops().backend().place() == Place::host;
  return on_host && size <= most_copied.value_or(registered.most_copied) ? size : 0;
}

int64_t Bindings::bytes(std::optional<int64_t> most_copied) const {
  int64_t copies = 0;
  for (const auto& [id, registered] : registered_) copies += copied_bytes(registered, most_copied);
  int64_t in_text = 0;
  int64_t in_transformer = 0;
  for (const auto& [kind, bank] : banks_) {
    if (is_a_transformer(kind)) {
      in_transformer = std::max(in_transformer, running_bytes(kind, most_copied));
    } else {
      in_text += running_bytes(kind, most_copied);
    }
  }
  return copies + std::max(in_text, in_transformer);
}

int64_t Bindings::running_bytes(NetworkKind kind, std::optional<int64_t> most_copied) const {
  int64_t total = 0;
  int64_t passing = 0;
  std::set<const AdapterBank::Entry*> counted;
  for (const Binding& binding : current_) {
    const Entries& entries = entries_of(binding);
    if (is_a_transformer(kind) && !is_aimed_at(aim_of(binding.experts), kind)) continue;
    if (!entries.contains(kind) || !counted.insert(entries.at(kind).get()).second) continue;
    const Registered& registered = registered_.at(binding.adapter.id);
    const AdapterBank::Cost cost =
        banks_.at(kind).cost_of(*entries.at(kind), copied_bytes(registered, most_copied) > 0);
    total += cost.resident + registered.fusing_bytes;
    passing = std::max(passing, cost.passing);
  }
  return total + passing;
}

bool Bindings::change_by_frame() const {
  return std::ranges::any_of(current_, [](const Binding& one) { return one.from_frame > 0 || one.until_frame; });
}

bool Bindings::change() const {
  return change_by_frame() ||
         std::ranges::any_of(current_, [](const Binding& one) { return one.strengths.size() > 1; });
}

void Bindings::choose(std::vector<Binding> bindings) {
  check_binding_count(bindings.size());
  for (Binding& binding : bindings) {
    check_registered(binding.adapter);
    if (binding.strengths.empty()) binding.strengths = {binding.adapter.strength};
    for (const double strength : binding.strengths) check_strength(binding.adapter.name, strength);
    if (binding.from_frame < 0 || binding.until_frame.value_or(binding.from_frame) < binding.from_frame)
      throw InputError(binding.adapter.name +
                       ": its frames must start at 0 or later, and end no earlier than they start");
    check_aim(binding.adapter.name, registered_.at(binding.adapter.id).named, aim_of(binding.experts),
              model_.folder().path(), recipe_.experts().size() > 1);
    Registered& registered = registered_.at(binding.adapter.id);
    if (!registered.parts.contains(limit_of(binding))) prepare(registered, limit_of(binding));
  }
  current_ = std::move(bindings);
  drop_unbound_parts();
}

bool Bindings::apply(const StepPosition& position) {
  const NetworkKind kind = kind_of(position.expert);
  rest_all_but(kind);
  if (!banks_.contains(kind)) return false;
  std::vector<AdapterBank::Bound> bound;
  for (const Binding& binding : current_) {
    const auto& [adapter, strengths, aim, stages, from_frame, until_frame, blocks, layers] = binding;
    if (position.frame < from_frame || (until_frame && position.frame >= *until_frame)) continue;
    if (!is_aimed_at(aim_of(aim), kind) || stages == (position.second_stage_step ? Stages::first : Stages::second))
      continue;
    const Entries& entries = entries_of(binding);
    if (!entries.contains(kind)) continue;
    const int64_t step = stages == Stages::second ? *position.second_stage_step : position.step;
    const double strength = strengths[std::min(step, std::ssize(strengths) - 1)];
    bound.push_back({entries.at(kind), static_cast<float>(strength)});
  }
  return banks_.at(kind).bind(std::move(bound));
}

bool Bindings::apply_to_text(const NoteSink& note) {
  rest_all_but(NetworkKind::text_encoder);
  const std::vector<const Binding*> bindings = text_bindings(note);
  bool has_changed = false;
  for (auto& [kind, bank] : banks_) {
    if (is_a_transformer(kind)) continue;
    std::vector<AdapterBank::Bound> bound;
    for (const Binding* binding : bindings) {
      // The experts share the prompt, so a file that is given for both is applied to a text network only once.
      const auto is_for_high_noise = [&](const Binding& other) {
        return other.experts == Experts::high_noise && entries_of(other).contains(kind) &&
               registered_.at(other.adapter.id).files == registered_.at(binding->adapter.id).files;
      };
      if (binding->experts == Experts::low_noise && std::ranges::any_of(current_, is_for_high_noise)) continue;
      const Entries& entries = entries_of(*binding);
      if (entries.contains(kind)) bound.push_back({entries.at(kind), static_cast<float>(binding->strengths[0])});
    }
    if (bank.bind(std::move(bound))) has_changed = true;
  }
  return has_changed;
}

void Bindings::apply_to_all() {
  for (const Expert expert : recipe_.experts()) apply({expert, 0});
}

void Bindings::rest_all_but(NetworkKind running) {
  for (auto& [kind, bank] : banks_) {
    if (kind != running) bank.rest();
  }
}

NetworkKind Bindings::kind_of(Expert expert) const {
  if (recipe_.experts().size() == 1) return NetworkKind::transformer;
  return expert == Expert::high_noise ? NetworkKind::high_noise : NetworkKind::low_noise;
}

// Networks that the LoRA doesn't name stay unopened, since a job may lack the networks that it doesn't run.
std::map<NetworkKind, WeightSet*> Bindings::networks_for(const AdapterFile& adapter) {
  const std::set<NetworkKind> named = networks_named_by(adapter);
  std::map<NetworkKind, WeightSet*> networks;
  if (std::ranges::any_of(named, is_a_transformer)) {
    for (const Expert expert : recipe_.experts())
      networks[kind_of(expert)] = &recipe_.transformer(networks_, expert).weights;
  }
  const auto add_text_network = [&](NetworkKind kind, const char* part) {
    AnyNetwork* network = model_.has(part) ? recipe_.text_network(networks_, kind) : nullptr;
    if (network != nullptr) networks[kind] = &network->weights;
  };
  if (named.contains(NetworkKind::connectors)) add_text_network(NetworkKind::connectors, "connectors");
  const auto names_encoder = [](const Change& change) { return text_encoder_path(change.path) != change.path; };
  if (std::ranges::any_of(adapter.changes, names_encoder)) add_text_network(NetworkKind::text_encoder, "text_encoder");
  return networks;
}

std::vector<const Binding*> Bindings::text_bindings(const NoteSink& note) const {
  std::vector<const Binding*> bindings;
  for (const Binding& binding : current_) {
    if (std::ranges::all_of(std::views::keys(entries_of(binding)), is_a_transformer)) continue;
    if (binding.stages == Stages::second || binding.from_frame > 0) {
      note(concat(binding.adapter.name, ": its text layers are not used",
                  binding.from_frame > 0 ? concat(" for frame ", binding.from_frame) : "",
                  ", since the prompt is read before the ", binding.from_frame > 0 ? "first step" : "second stage"));
      continue;
    }
    if (binding.until_frame != 0) bindings.push_back(&binding);
  }
  return bindings;
}

void Bindings::check_registered(const Adapter& adapter) const {
  if (!registered_.contains(adapter.id))
    throw InputError(concat("the LoRA ", quote(adapter.name), " is not registered with this pipeline"));
}

}  // namespace mutoscope
