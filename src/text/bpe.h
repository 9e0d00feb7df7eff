#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "formats/json.h"
#include "text/token_ids.h"

namespace mutoscope {

// Starts from a word's characters, and joins neighbours in the order of a list of merges.
class Bpe {
 public:
  explicit Bpe(const Json& model);

  void encode(std::string_view word, TokenIds& ids) const;
  const std::unordered_map<std::string, int64_t>& vocabulary() const { return ids_; }

 private:
  struct Merge {
    int64_t rank;
    int64_t id;
  };

  std::optional<int64_t> find(const std::string& piece) const;
  TokenIds characters_of(std::string_view word) const;

  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<int64_t, Merge> merges_;  // by both ids
  std::optional<int64_t> unknown_id_;
  bool fuses_unknown_;
  bool byte_fallback_;
  bool prefers_whole_words_;
};

}  // namespace mutoscope
