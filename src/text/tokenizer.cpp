#include "text/tokenizer.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "text/byte_level.h"
#include "text/spiece.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr int64_t kLargestId = int64_t{1} << 31;
constexpr std::string_view kDescription = "tokenizer.json";
constexpr std::string_view kGemmaModel = "tokenizer.model";
// Of memory, for each byte of the description. A converted one has no white space.
constexpr int64_t kBytesPerByte = 7;
constexpr int64_t kBytesPerConvertedByte = 11;
constexpr int64_t kBytesPerConvertedBpeByte = 16;

std::optional<Json> config_in(const Folder& folder) {
  if (!folder.has("tokenizer_config.json")) return std::nullopt;
  return Json::parse(folder.open("tokenizer_config.json"));
}

// ComfyUI may store the bytes as signed ones.
const StoredTensor* embedded_description(const Checkpoint& checkpoint) {
  const auto found = checkpoint.tensors.find("tokenizer_json");
  if (found == checkpoint.tensors.end()) return nullptr;
  const StoredTensor& tensor = found->second;
  return tensor.dtype == DType::u8 || tensor.dtype == DType::i8 ? &tensor : nullptr;
}

std::variant<Unigram, Bpe> read_model(const Json& model) {
  if (model["type"].string_or("") == "BPE") return Bpe(model);
  return Unigram(model);
}

}  // namespace

bool Tokenizer::is_in(const Folder& folder) {
  return folder.has(kDescription) || folder.has(kSpieceModel) || folder.has(kGemmaModel);
}

bool Tokenizer::is_in(const Checkpoint& checkpoint) {
  return embedded_description(checkpoint) != nullptr || has_spiece(checkpoint);
}

Tokenizer::Tokenizer(const Folder& folder) : Tokenizer(description_in(folder)) {}
Tokenizer::Tokenizer(const File& file) : Tokenizer(description_in(file)) {}
Tokenizer::Tokenizer(const Checkpoint& checkpoint) : Tokenizer(description_in(checkpoint)) {}

Tokenizer::Description Tokenizer::description_in(const Folder& folder) {
  if (folder.has(kDescription) || !is_in(folder)) return {folder.open(kDescription), false, config_in(folder)};
  if (folder.has(kSpieceModel)) return {convert_spiece(folder), true, config_in(folder)};
  return description_in(folder.open(kGemmaModel));
}

Tokenizer::Description Tokenizer::description_in(const File& file) {
  const bool is_json = file.name().ends_with(".json") || file.contents().starts_with('{');
  return {is_json ? file : convert_spiece(file), !is_json};
}

Tokenizer::Description Tokenizer::description_in(const Checkpoint& checkpoint) {
  const StoredTensor* tensor = embedded_description(checkpoint);
  if (tensor == nullptr) return {convert_spiece(checkpoint), true};
  const File file = File::in_memory(checkpoint.name + ": its tokenizer",
                                    tensor->file.contents().substr(tensor->offset, tensor->bytes()));
  tensor->finish_reading();
  return {file, false};
}

Tokenizer::Tokenizer(const Description& description) : Tokenizer(Json::parse(description.file), description.config) {
  const int64_t if_converted = std::holds_alternative<Bpe>(model_) ? kBytesPerConvertedBpeByte : kBytesPerConvertedByte;
  held_bytes_ = (description.is_converted ? if_converted : kBytesPerByte) * std::ssize(description.file.contents());
}

Tokenizer::Tokenizer(const Json& description, const std::optional<Json>& config)
    : normalizer_(read_normalizer(description["normalizer"])),
      pre_tokenizer_(read_pre_tokenizer(description["pre_tokenizer"])),
      model_(read_model(description["model"])) {
  // transformers' T5Tokenizer splits at white space first, whatever tokenizer.json says.
  if (config && (*config)["tokenizer_class"].string_or("").starts_with("T5Tokenizer"))
    pre_tokenizer_ = after_splitting_at_spaces(pre_tokenizer_);
  if (description["post_processor"]) read_template(description["post_processor"]);
  if (description["added_tokens"]) add_tokens(description["added_tokens"]);
  if (config) add_listed_tokens(*config);
  // Gemma has thousands, so they are found by their first byte.
  for (auto* tokens : {&raw_tokens_, &normalized_tokens_}) std::ranges::stable_sort(*tokens, {}, &AddedToken::initial);
}

void Tokenizer::add_tokens(const Json& tokens) {
  for (const Json& token : tokens.items()) {
    if (token["single_word"].boolean_or(false)) token["single_word"].refuse("is not supported");
    const bool normalized = token["normalized"].boolean_or(false);
    const std::string content = normalized ? normalizer_(token["content"].string()) : token["content"].string();
    if (content.empty()) continue;
    (normalized ? normalized_tokens_ : raw_tokens_)
        .push_back({content, token["id"].integer(0, kLargestId), token["lstrip"].boolean_or(false),
                    token["rstrip"].boolean_or(false), token["special"].boolean_or(false)});
  }
}

// A config may list special tokens that tokenizer.json lacks. They take the next ids, in the list's order.
void Tokenizer::add_listed_tokens(const Json& config) {
  const Bpe* model = std::get_if<Bpe>(&model_);
  const Json listed =
      config[config["additional_special_tokens"] ? "additional_special_tokens" : "extra_special_tokens"];
  if (model == nullptr || !listed.is_list()) return;
  int64_t next_id = std::ssize(model->vocabulary());
  std::set<std::string> known{""};
  for (const auto* tokens : {&raw_tokens_, &normalized_tokens_}) {
    for (const AddedToken& token : *tokens) {
      known.insert(token.content);
      next_id = std::max(next_id, token.id + 1);
    }
  }
  for (const Json& token : listed.items()) {
    const std::string content = (token.is_object() ? token["content"] : token).string();
    if (!known.insert(content).second) continue;
    const auto piece = model->vocabulary().find(content);
    raw_tokens_.push_back(
        {content, piece == model->vocabulary().end() ? next_id++ : piece->second, false, false, true});
  }
}

void Tokenizer::read_template(const Json& post_processor) {
  if (post_processor["type"].string() == "ByteLevel") return;  // it changes only offsets
  if (const std::string type = post_processor["type"].string(); type != "TemplateProcessing") {
    post_processor["type"].refuse(concat("is ", quote(type), ", which is not supported"));
  }
  TokenIds* side = &prefix_;
  for (const Json& part : post_processor["single"].items()) {
    if (part["Sequence"]) {
      side = &suffix_;
      continue;
    }
    for (const Json& id : post_processor["special_tokens"][part["SpecialToken"]["id"].string()]["ids"].items()) {
      side->push_back(id.integer(0, kLargestId));
    }
    if (side->size() > 16) post_processor.refuse("adds too many tokens");
  }
}

Tokenizer::Encoding Tokenizer::encode(std::string_view text, int64_t most_tokens) const {
  TokenIds ids = prefix_;
  split_at(raw_tokens_, text, ids, [&](std::string_view raw, bool first_raw) {
    split_at(normalized_tokens_, normalizer_(raw), ids, [&](std::string_view normalized, bool first) {
      for (const std::string& word : pre_tokenizer_(std::string(normalized), first_raw && first))
        std::visit([&](const auto& model) { model.encode(word, ids); }, model_);
    });
  });
  const int64_t dropped = std::clamp<int64_t>(std::ssize(ids) + std::ssize(suffix_) - most_tokens, 0, std::ssize(ids));
  ids.resize(ids.size() - dropped);
  ids.insert(ids.end(), suffix_.begin(), suffix_.end());
  return {std::move(ids), dropped};
}

std::unordered_map<int64_t, std::string> Tokenizer::spellings() const {
  std::unordered_map<int64_t, std::string> bytes;
  if (const Bpe* model = std::get_if<Bpe>(&model_)) {
    for (const auto& [piece, id] : model->vocabulary()) bytes[id] = from_byte_alphabet(piece);
  }
  for (const auto* tokens : {&raw_tokens_, &normalized_tokens_}) {
    for (const AddedToken& token : *tokens) bytes[token.id] = token.is_special ? "" : token.content;
  }
  return bytes;
}

void Tokenizer::split_at(const std::vector<AddedToken>& tokens, std::string_view text, TokenIds& ids,
                         const Encoder& encode_rest) {
  size_t start = 0;
  bool strips_left = false;
  const auto encode_up_to = [&](size_t end, bool strips_right) {
    const std::string_view rest = unicode::strip(text.substr(start, end - start), strips_left, strips_right);
    if (!rest.empty()) encode_rest(rest, start == 0);
  };
  for (size_t position = 0; position < text.size();) {
    const AddedToken* longest = nullptr;
    for (const AddedToken& token : std::ranges::equal_range(tokens, text[position], {}, &AddedToken::initial)) {
      const bool longer = longest == nullptr || token.content.size() > longest->content.size();
      if (longer && text.substr(position).starts_with(token.content)) longest = &token;
    }
    if (longest == nullptr) {
      ++position;
      continue;
    }
    encode_up_to(position, longest->strips_left);
    ids.push_back(longest->id);
    start = position += longest->content.size();
    strips_left = longest->strips_right;
  }
  encode_up_to(text.size(), false);
}

}  // namespace mutoscope
