#include "text/spiece.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"
#include "text/base64.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kMostPieces = 1 << 20;
constexpr int64_t kLargestPieceId = int64_t{1} << 31;

// Reads the fields of one protocol buffer in turn.
class Fields {
 public:
  Fields(std::string_view message, const File& file) : rest_(message), file_(file) {}

  // False at the end.
  bool next() {
    if (rest_.empty()) return false;
    const uint64_t tag = varint();
    number = tag >> 3;
    integer = 0;
    bytes = {};
    switch (tag & 7) {
      case 0: integer = varint(); break;
      case 1: bytes = take(8); break;
      case 2: bytes = take(varint()); break;
      case 5: bytes = take(4); break;
      default: expect(false);
    }
    return true;
  }

  void expect(bool holds) const {
    if (!holds) file_.refuse("is damaged, or is not a SentencePiece model. Download it again");
  }

  uint64_t number = 0;
  uint64_t integer = 0;
  std::string_view bytes;

 private:
  std::string_view take(uint64_t count) {
    expect(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      expect(shift < 64);
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
  }

  std::string_view rest_;
  const File& file_;
};

struct ModelPiece {
  // Numbered as SentencePiece and llama.cpp do.
  enum class Type : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

  bool is_special() const { return type == Type::unknown || type == Type::control; }

  std::string text;
  float score = 0;
  Type type = Type::normal;
};

struct Model {
  std::string name;
  std::vector<ModelPiece> pieces;
  std::string charsmap;
  bool is_bpe = false;
  bool adds_space = true;  // before a text
};

// The field numbers here and below are those of sentencepiece_model.proto.
ModelPiece read_piece(Fields field) {
  ModelPiece piece;
  while (field.next()) {
    if (field.number == 1) piece.text = field.bytes;
    if (field.number == 2) field.bytes.copy(reinterpret_cast<char*>(&piece.score), sizeof piece.score);
    if (field.number == 3 && field.integer >= 1 && field.integer <= 6)
      piece.type = static_cast<ModelPiece::Type>(field.integer);
  }
  field.expect(!piece.text.empty() && unicode::is_valid(piece.text) && std::isfinite(piece.score));
  return piece;
}

Model read_model(const File& file) {
  file.refuse_failed_download();
  Model model{.name = file.name()};
  bool has_normalizer = false;
  Fields field(file.contents(), file);
  while (field.next()) {
    field.expect(model.pieces.size() < kMostPieces);
    if (field.number == 1) model.pieces.push_back(read_piece({field.bytes, file}));
    for (Fields trainer(field.bytes, file); field.number == 2 && trainer.next();) {
      if (trainer.number != 3) continue;
      if (trainer.integer > 2) file.refuse("is neither a Unigram nor a BPE model. This is another model's tokenizer");
      model.is_bpe = trainer.integer == 2;
    }
    for (Fields normalizer(field.bytes, file); field.number == 3 && normalizer.next();) {
      if (normalizer.number == 2) model.charsmap = normalizer.bytes;
      if (normalizer.number == 3) model.adds_space = normalizer.integer != 0;
    }
    has_normalizer |= field.number == 3;
  }
  // The normalizer comes last, so a file that is cut between two pieces lacks it.
  field.expect(has_normalizer && std::ranges::count(model.pieces, ModelPiece::Type::unknown, &ModelPiece::type) == 1);
  return model;
}

// "t5" is llama.cpp's word for Unigram, and "llama" for SentencePiece's BPE.
const Metadata* metadata_with_pieces(const Checkpoint& checkpoint) {
  for (const auto& [path, metadata] : checkpoint.files) {
    const auto kind = metadata.find("tokenizer.ggml.model");
    if (kind != metadata.end() && (kind->second == "t5" || kind->second == "llama")) return &metadata;
  }
  return nullptr;
}

const StoredTensor* tensor_with_model(const Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.ends_with("spiece_model") && tensor.dtype == DType::u8) return &tensor;
  }
  return nullptr;
}

Model read_model(const Metadata& metadata, const std::string& name) {
  const auto value = [&](const char* key) {
    const auto found = metadata.find(concat("tokenizer.ggml.", key));
    return Json::parse(found == metadata.end() ? "null" : found->second, concat(name, ": tokenizer.ggml.", key));
  };
  Model model{.name = name, .is_bpe = metadata.at("tokenizer.ggml.model") == "llama"};
  model.adds_space = value("add_space_prefix").boolean_or(!model.is_bpe);
  const Json texts = value("tokens");
  const Json scores = value("scores");
  const Json types = value("token_type");
  if (texts.size() > kMostPieces) texts.refuse("has too many pieces");
  for (size_t id = 0; id < texts.size(); ++id) {
    ModelPiece piece{texts.at(id).string(), static_cast<float>(std::clamp(scores.at(id).number(), -1e30, 1e30)),
                     static_cast<ModelPiece::Type>(types.at(id).integer(1, 6))};
    // llama.cpp writes Gemma's runs of spaces as they are typed.
    for (size_t at = 0; (at = piece.text.find(' ', at)) != std::string::npos;) piece.text.replace(at, 1, "\u2581");
    model.pieces.push_back(std::move(piece));
  }
  // It also pads the list to the embedding's size.
  while (!model.pieces.empty() && model.pieces.back().type == ModelPiece::Type::unused) model.pieces.pop_back();
  if (const Json bytes = value("precompiled_charsmap")) {
    for (size_t i = 0; i < bytes.size(); ++i) model.charsmap += static_cast<char>(bytes.at(i).integer(-128, 255));
  }
  return model;
}

Json optional_json(const Folder& folder, std::string_view name) {
  return folder.has(name) ? Json::parse(folder.open(name)) : Json::parse("{}", std::string(name));
}

// The tokens that are found in a text before it is cut into pieces.
class AddedTokens {
 public:
  AddedTokens(const std::vector<ModelPiece>& pieces, bool with_controls) : next_id_(std::ssize(pieces)) {
    for (int64_t id = 0; const ModelPiece& piece : pieces) {
      ids_[piece.text] = id++;
      if (with_controls && piece.is_special()) add(piece.text, false);
    }
  }

  // One that is new takes the next id. One that has been added keeps its options.
  int64_t add(const std::string& content, bool normalized) {
    const auto [entry, is_new] = ids_.try_emplace(content, next_id_);
    if (is_new) ++next_id_;
    tokens_.try_emplace(content,
                        nlohmann::json{{"content", content}, {"id", entry->second}, {"normalized", normalized}});
    return entry->second;
  }

  // A config spells one as its text, or as an object with options.
  int64_t add(const Json& token) {
    if (!token.is_object()) return add(token.string(), false);
    const std::string content = token["content"].string();
    const int64_t id = add(content, false);
    for (const char* option : {"lstrip", "rstrip", "normalized", "single_word"})
      tokens_[content][option] = token[option].boolean_or(false);
    return id;
  }

  nlohmann::json list() const {
    nlohmann::json list = nlohmann::json::array();
    for (const auto& [content, token] : tokens_) list.push_back(token);
    return list;
  }

 private:
  std::map<std::string, int64_t> ids_;
  std::map<std::string, nlohmann::json> tokens_;
  int64_t next_id_;
};

// Returns the id of the token that ends a text.
int64_t add_configured_tokens(const Folder& folder, const Json& config, AddedTokens& tokens) {
  // Later versions of transformers keep in the config what earlier ones kept in two more files.
  const Json by_id = config["added_tokens_decoder"];
  const Json special = by_id ? config : optional_json(folder, "special_tokens_map.json");
  const auto setting = [&](const char* key) { return special[key] ? special[key] : config[key]; };
  if (by_id) {
    auto entries = by_id.members();
    std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.first.size(); });  // as numbers
    for (const auto& [id, token] : entries) tokens.add(token);
  } else {
    std::map<int64_t, std::string> in_order;
    for (const auto& [content, id] : optional_json(folder, "added_tokens.json").members())
      in_order[id.integer(0, kLargestPieceId)] = content;
    for (const auto& [id, content] : in_order) tokens.add(content, true);
  }

  const auto add_named = [&](const char* key, const char* usual) {
    return setting(key) ? tokens.add(setting(key)) : tokens.add(usual, false);
  };
  const int64_t end = add_named("eos_token", "</s>");
  add_named("unk_token", "<unk>");
  add_named("pad_token", "<pad>");
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (!setting(key).is_list()) continue;
    for (const Json& token : setting(key).items()) tokens.add(token);
  }
  return end;
}

int64_t id_of(const Model& model, std::string_view text) {
  const auto found = std::ranges::find(model.pieces, text, &ModelPiece::text);
  if (found == model.pieces.end())
    throw InputError(concat(model.name, ": has no ", text, " among its pieces. This is another model's tokenizer"));
  return found - model.pieces.begin();
}

nlohmann::json describe_unigram(const Model& model, const AddedTokens& tokens, int64_t end) {
  nlohmann::json description = nlohmann::json::parse(R"({
    "normalizer": {"type": "Precompiled"},
    "pre_tokenizer": {"type": "Sequence",
                      "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "\u2581"}]},
    "post_processor": {"type": "TemplateProcessing", "single": [{"Sequence": {}}, {"SpecialToken": {"id": "end"}}]}
  })");
  const std::vector<ModelPiece>& pieces = model.pieces;
  const auto unknown = std::ranges::find(pieces, ModelPiece::Type::unknown, &ModelPiece::type);
  description["normalizer"]["precompiled_charsmap"] = to_base64(model.charsmap);
  description["post_processor"]["special_tokens"]["end"]["ids"].push_back(end);
  description["added_tokens"] = tokens.list();
  description["model"]["unk_id"] = unknown == pieces.end() ? id_of(model, "<unk>") : unknown - pieces.begin();
  for (const ModelPiece& piece : pieces)
    description["model"]["vocab"].push_back(nlohmann::json::array({piece.text, piece.score}));
  return description;
}

// SentencePiece joins whichever neighbours make the piece of the highest score.
nlohmann::json merges_of(const std::vector<ModelPiece>& pieces) {
  constexpr size_t kLongestPiece = 256;
  std::unordered_map<std::string_view, const ModelPiece*> by_text;
  std::vector<const ModelPiece*> by_score;
  for (const ModelPiece& piece : pieces) {
    if (piece.type != ModelPiece::Type::normal || piece.text.size() > kLongestPiece) continue;
    by_text.emplace(piece.text, &piece);
    by_score.push_back(&piece);
  }
  std::ranges::stable_sort(by_score, std::greater(), &ModelPiece::score);
  nlohmann::json merges = nlohmann::json::array();
  for (const ModelPiece* piece : by_score) {
    const std::string_view text = piece->text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      if (by_text.contains(text.substr(0, cut)) && by_text.contains(text.substr(cut)))
        merges.push_back(nlohmann::json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return merges;
}

nlohmann::json describe_bpe(const Model& model, AddedTokens tokens) {
  if (model.adds_space || !model.charsmap.empty())
    throw InputError(model.name + ": rewrites a text as Gemma's does not. This is another model's tokenizer");
  nlohmann::json description = nlohmann::json::parse(R"({
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {}}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true}
  })");
  description["post_processor"]["special_tokens"]["start"]["ids"].push_back(id_of(model, "<bos>"));
  for (int64_t id = 0; const ModelPiece& piece : model.pieces) {
    description["model"]["vocab"][piece.text] = id++;
    if (piece.type == ModelPiece::Type::user_defined) tokens.add(piece.text, true);
  }
  description["added_tokens"] = tokens.list();
  description["model"]["merges"] = merges_of(model.pieces);
  return description;
}

File convert_model(const Model& model) {
  const AddedTokens tokens(model.pieces, true);
  const nlohmann::json description =
      model.is_bpe ? describe_bpe(model, tokens) : describe_unigram(model, tokens, id_of(model, "</s>"));
  return File::in_memory(model.name, description.dump());
}

}  // namespace

File convert_spiece(const Folder& folder) {
  const Json config = optional_json(folder, "tokenizer_config.json");
  if (const std::string kind = config["tokenizer_class"].string_or("T5Tokenizer");
      kind.find("T5Tokenizer") == std::string::npos)
    config["tokenizer_class"].refuse(
        concat("is ", quote(kind), ", but only T5's can do without tokenizer.json. Add one"));
  const File file = folder.open(kSpieceModel);
  Model model = read_model(file);
  if (model.is_bpe) file.refuse("is not a Unigram model, which T5 needs. This is another model's tokenizer");
  // The sentinels follow the pieces, counting down.
  for (int64_t n = config["extra_ids"] ? config["extra_ids"].integer(0, 1 << 16) : 100; n-- > 0;)
    model.pieces.push_back({concat("<extra_id_", n, ">"), 0, ModelPiece::Type::control});
  // A config that lists its special tokens overrules the model.
  AddedTokens tokens(model.pieces, !config["additional_special_tokens"]);
  const int64_t end = add_configured_tokens(folder, config, tokens);
  return File::in_memory(file.name(), describe_unigram(model, tokens, end).dump());
}

File convert_spiece(const File& file) { return convert_model(read_model(file)); }

bool has_spiece(const Checkpoint& checkpoint) {
  return tensor_with_model(checkpoint) != nullptr || metadata_with_pieces(checkpoint) != nullptr;
}

File convert_spiece(const Checkpoint& checkpoint) {
  const std::string name = checkpoint.name + ": its tokenizer";
  if (const StoredTensor* tensor = tensor_with_model(checkpoint))
    return convert_spiece(File::in_memory(name, tensor->file.contents().substr(tensor->offset, tensor->bytes())));
  const Metadata* metadata = metadata_with_pieces(checkpoint);
  if (metadata == nullptr) throw InputError(checkpoint.name + ": has no tokenizer in it. Give one with --tokenizer");
  return convert_model(read_model(*metadata, name));
}

}  // namespace mutoscope
