#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/checkpoint.h"
#include "formats/folder.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/unigram.h"

namespace mutoscope {

// Reads a Unigram or BPE tokenizer.json, or a SentencePiece model, and gives the ids that transformers gives.
class Tokenizer {
 public:
  struct Encoding {
    TokenIds ids;         // with the special tokens
    int64_t dropped = 0;  // from the end of the text, to fit
  };

  static bool is_in(const Folder& folder);
  static bool is_in(const Checkpoint& checkpoint);

  // The folder holds tokenizer.json, or else T5's spiece.model or Gemma's tokenizer.model, and perhaps
  // tokenizer_config.json.
  explicit Tokenizer(const Folder& folder);
  // Any one of those three.
  explicit Tokenizer(const File& file);
  // The one in a tokenizer_json or spiece_model tensor, or in a GGUF file's metadata.
  explicit Tokenizer(const Checkpoint& checkpoint);

  Encoding encode(std::string_view text, int64_t most_tokens) const;
  // For a byte-level BPE: the bytes of every token, by id. Special tokens have none.
  std::unordered_map<int64_t, std::string> spellings() const;
  // The most that reading it has taken, which the allocator may well keep.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  struct AddedToken {
    char initial() const { return content[0]; }

    std::string content;
    int64_t id;
    bool strips_left;
    bool strips_right;
    bool is_special;
  };
  using Encoder = std::function<void(std::string_view text, bool first)>;

  // The text of a tokenizer.json.
  struct Description {
    File file;
    bool is_converted;
    std::optional<Json> config;  // This is tokenizer_config.json, if there is one.
  };

  static Description description_in(const Folder& folder);
  static Description description_in(const File& file);
  static Description description_in(const Checkpoint& checkpoint);

  explicit Tokenizer(const Description& description);
  Tokenizer(const Json& description, const std::optional<Json>& config);
  void add_tokens(const Json& tokens);
  void add_listed_tokens(const Json& config);
  void read_template(const Json& post_processor);
  // Appends the ids of the added tokens in the text, and hands what lies between them to `encode_rest`.
  static void split_at(const std::vector<AddedToken>& tokens, std::string_view text, TokenIds& ids,
                       const Encoder& encode_rest);

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::variant<Unigram, Bpe> model_;
  std::vector<AddedToken> raw_tokens_;         // found before normalising
  std::vector<AddedToken> normalized_tokens_;  // and after
  TokenIds prefix_;
  TokenIds suffix_;
  int64_t held_bytes_ = 0;
};

}  // namespace mutoscope
