#include "adapters/layer_limit.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>

#include "adapters/known_family.h"
#include "core/nearest.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr size_t kMostWords = 100;
constexpr std::string_view kDigits = "0123456789";
constexpr std::array<std::string_view, 3> kProjections{"q", "k", "v"};

// In a block, a layer whose name holds one word of a row also answers to the others.
constexpr auto kSynonyms = std::to_array<std::array<std::string_view, 4>>({
    {"self_attn", "attn1", "self_attention"},
    {"cross_attn", "attn2", "cross_attention"},
    {"attn", "attention"},
    {"ffn", "ff", "mlp", "feed_forward"},
    {"q", "to_q", "q_proj"},
    {"k", "to_k", "k_proj"},
    {"v", "to_v", "v_proj"},
    {"o", "to_out", "out_proj", "o_proj"},
    {"qkv", "to_qkv", "qkv_proj"},
});

// Names and words are compared in lower case, with underscores between their parts and at both ends.
std::string comparable(std::string_view name) {
  std::string parts = concat("_", ascii_lowercase(underscored(name)), "_");
  std::ranges::replace(parts, '-', '_');
  return parts;
}

// A word matches whole parts of a name, and a number may follow it, so "attn" matches "attn1".
bool holds_word(const std::string& name, std::string_view word) {
  // The letter of a projection does not mean the norm that follows it.
  if (word.empty() || (word.size() == 1 && name.find("_norm_") != std::string::npos)) return false;
  std::string start = comparable(word);
  start.pop_back();
  const bool takes_a_number = kDigits.find(word.back()) == std::string_view::npos;
  for (size_t at = name.find(start); at != std::string::npos; at = name.find(start, at + 1)) {
    const size_t end = takes_a_number ? name.find_first_not_of(kDigits, at + start.size()) : at + start.size();
    if (end < name.size() && name[end] == '_') return true;
  }
  return false;
}

struct PlaceInStack {
  int64_t number;
  std::string rest;  // This is the comparable name within the block.
  bool is_main;      // A known family may have further stacks beside its main one, such as a text refiner's.
};

std::optional<PlaceInStack> place_in_stack(std::string_view path, const TensorNames* family) {
  const std::string name = comparable(bare_path(path));
  for (size_t at = name.find('_', 1); at != std::string::npos; at = name.find('_', at + 1)) {
    const std::string_view stack = std::string_view(name).substr(0, at);
    if (!stack.ends_with("_blocks") && !stack.ends_with("_layers")) continue;
    int64_t number = 0;
    const auto [end, error] = std::from_chars(name.data() + at + 1, name.data() + name.size(), number);
    if (error != std::errc() || *end != '_') continue;
    return PlaceInStack{number, name.substr(end - name.data()),
                        family == nullptr || stack == "_blocks" || stack == "_transformer_blocks"};
  }
  return std::nullopt;
}

std::optional<int64_t> main_block_of(std::string_view path, const TensorNames* family) {
  const std::optional<PlaceInStack> place = place_in_stack(path, family);
  return place && place->is_main ? std::optional(place->number) : std::nullopt;
}

std::optional<int64_t> main_block_of(const Change& change, const TensorNames* family) {
  if (!is_a_transformer(change.style.network)) return std::nullopt;
  return main_block_of(change.style.prefix + change.path, family);
}

// A NamedLayer has all the names that one change answers to, so that the trainer's dialect makes no difference.
class NamedLayer {
 public:
  NamedLayer(const Change& change, const TensorNames* family, const std::optional<FamilyLayers>& layers) {
    const NetworkKind network = change.style.network;
    if (!is_a_transformer(network)) {
      network_ = name_of(network);
      return;
    }
    const std::string path = bare_path(change.style.prefix + change.path);
    names_.push_back(comparable(concat(path, ending_of(change.leaf))));
    if (const std::string tensor = layers ? layers->tensor_of(change) : ""; !tensor.empty()) {
      for (const Spelling spelling : {Spelling::original, Spelling::diffusers})
        names_.push_back(comparable(family->translate(tensor, spelling)));
    }
    const std::optional<PlaceInStack> place = place_in_stack(path, family);
    if (!place) return;
    // A block that has only one attention calls it plain "attn".
    if (place->rest.starts_with("_attn_")) names_.push_back(comparable("self_attn"));
    for (const auto& row : kSynonyms) {
      if (std::ranges::none_of(row, [this](std::string_view word) { return holds(word); })) continue;
      for (const std::string_view word : row) synonyms_.insert(comparable(word));
    }
  }

  bool answers_to(std::string_view word) const {
    if (comparable(word) == comparable(network_)) return true;
    if (comparable(word) == "_qkv_" && std::ranges::any_of(kProjections, [this](auto one) { return holds(one); }))
      return true;
    return holds(word) || (!word.empty() && synonyms_.contains(comparable(word)));
  }

  bool is_fused() const { return synonyms_.contains("_qkv_"); }

  // The result has the single words of the layer's names.
  std::set<std::string> words() const {
    std::set<std::string> words{network_};
    for (const auto& row : kSynonyms) {
      if (synonyms_.contains(comparable(row[0]))) words.emplace(row[0]);
    }
    for (const std::string& name : names_) {
      for (size_t start = 1; start < name.size(); start = name.find('_', start) + 1) {
        const std::string part = name.substr(start, name.find('_', start) - start);
        if (part.size() > 2 && part.find_first_not_of(kDigits) != std::string::npos) words.insert(part);
      }
    }
    return words;
  }

 private:
  bool holds(std::string_view word) const {
    return std::ranges::any_of(names_, [word](const std::string& name) { return holds_word(name, word); });
  }

  std::string network_ = "transformer";
  std::vector<std::string> names_;
  std::set<std::string> synonyms_;
};

// The result is 0, 1 or 2 if the word means Q, K or V.
std::optional<size_t> projection_named(const std::string& word) {
  for (const auto& row : kSynonyms) {
    const auto* const found = std::ranges::find(kProjections, row[0]);
    const auto is_it = [&word](std::string_view other) { return comparable(other) == comparable(word); };
    if (found != kProjections.end() && !word.empty() && std::ranges::any_of(row, is_it))
      return found - kProjections.begin();
  }
  return std::nullopt;
}

[[noreturn]] void refuse_word(const AdapterFile& adapter, const std::string& word,
                              const std::vector<NamedLayer>& layers) {
  constexpr size_t kMostShown = 40;
  std::set<std::string> all;
  for (const NamedLayer& layer : layers) all.merge(layer.words());
  all.erase("weight");
  std::vector<std::string> words(all.begin(), all.end());
  // The usual words come first, in case the list is cut short.
  std::ranges::stable_partition(words, [](const std::string& one) {
    return one == "text_encoder" || std::ranges::any_of(kSynonyms, [&one](const auto& row) { return row[0] == one; });
  });
  std::string list;
  for (size_t i = 0; i < std::min(words.size(), kMostShown); ++i) list += concat(i > 0 ? ", " : "", quote(words[i]));
  for (std::string& one : words) one = quote(one);
  throw InputError(concat(adapter.name, ": has no layers named ", quote(word), did_you_mean(quote(word), words),
                          "Its layers answer to ", list, words.size() > kMostShown ? " and more" : ""));
}

// The result says for each of the LoRA's changes whether one of the words names it.
std::vector<bool> chosen_by_words(const AdapterFile& adapter, const std::vector<std::string>& words,
                                  const TensorNames* family) {
  if (words.size() > kMostWords)
    throw InputError(concat(adapter.name, ": is limited by more than ", kMostWords, " names of layers. Give fewer"));
  std::optional<FamilyLayers> known;
  if (family != nullptr) known.emplace(*family);
  std::vector<NamedLayer> layers;
  layers.reserve(adapter.changes.size());
  for (const Change& change : adapter.changes) layers.emplace_back(change, family, known);

  std::vector<bool> chosen(layers.size());
  std::set<size_t> projections;
  for (const std::string& word : words) {
    const std::optional<size_t> projection = projection_named(word);
    if (projection) projections.insert(*projection);
    bool is_found = projection && std::ranges::any_of(layers, &NamedLayer::is_fused);
    for (size_t i = 0; i < layers.size(); ++i) {
      if (layers[i].answers_to(word)) chosen[i] = is_found = true;
    }
    if (!is_found) refuse_word(adapter, word, layers);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (chosen[i] || !layers[i].is_fused() || projections.empty()) continue;
    if (projections.size() < kProjections.size()) {
      throw InputError(concat(adapter.name, ": holds Q, K and V as one layer. Choose all three with qkv, or split ",
                              "them with `mutoscope lora convert --to diffusers`"));
    }
    chosen[i] = true;
  }
  return chosen;
}

void check_blocks(const AdapterFile& adapter, const std::vector<int64_t>& blocks, const TensorNames* family,
                  const Checkpoint* transformer) {
  int64_t last = -1;
  if (transformer != nullptr) {
    for (const auto& [name, tensor] : transformer->tensors)
      last = std::max(last, main_block_of(name, family).value_or(-1));
  } else if (const std::vector<int64_t> own = blocks_changed_by(adapter, family); !own.empty()) {
    last = own.back();
  }
  const auto stray = std::ranges::find_if(blocks, [last](int64_t block) { return block < 0 || block > last; });
  if (stray == blocks.end() || last < 0) return;
  throw InputError(concat(adapter.name, ": is limited to block ", *stray, ", but ",
                          transformer != nullptr ? "the model's" : "its own", " blocks are 0-", last));
}

}  // namespace

AdapterFile limited(AdapterFile adapter, const LayerLimit& limit, const KnownNames& known,
                    const Checkpoint* transformer) {
  if (limit.is_none()) return adapter;
  const TensorNames* family =
      transformer != nullptr ? ModelNames(*transformer, known).family() : family_of(adapter, known);
  check_blocks(adapter, limit.blocks, family, transformer);
  const std::set<int64_t> blocks(limit.blocks.begin(), limit.blocks.end());
  const std::vector<bool> is_named = chosen_by_words(adapter, limit.layers, family);
  std::vector<Change> kept;
  std::set<int64_t> named_blocks;
  for (size_t i = 0; i < adapter.changes.size(); ++i) {
    const Change& change = adapter.changes[i];
    const bool is_text = !is_a_transformer(change.style.network);
    if (!is_named[i] && (is_text || !limit.layers.empty())) continue;
    const std::optional<int64_t> block = main_block_of(change, family);
    if (block) named_blocks.insert(*block);
    if (is_text || blocks.empty() || (block && blocks.contains(*block))) kept.push_back(change);
  }
  if (!blocks.empty() && std::ranges::none_of(blocks, [&](int64_t block) { return named_blocks.contains(block); })) {
    const std::string others = block_ranges({named_blocks.begin(), named_blocks.end()});
    throw InputError(concat(adapter.name, ": has no ", limit.layers.empty() ? "" : "such ", "layers in blocks ",
                            block_ranges({blocks.begin(), blocks.end()}),
                            others.empty() ? ", or in any other. Leave out the blocks" : ", only in " + others));
  }
  adapter.changes = std::move(kept);
  return adapter;
}

std::vector<int64_t> blocks_changed_by(const AdapterFile& adapter, const TensorNames* family) {
  std::set<int64_t> blocks;
  for (const Change& change : adapter.changes) {
    if (const std::optional<int64_t> block = main_block_of(change, family)) blocks.insert(*block);
  }
  return {blocks.begin(), blocks.end()};
}

std::string block_ranges(const std::vector<int64_t>& blocks) {
  std::string text;
  for (size_t first = 0; first < blocks.size();) {
    size_t last = first;
    while (last + 1 < blocks.size() && blocks[last + 1] - 1 == blocks[last]) ++last;
    text += concat(first > 0 ? "," : "", blocks[first], last > first ? concat("-", blocks[last]) : "");
    first = last + 1;
  }
  return text;
}

}  // namespace mutoscope
