#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/json.h"
#include "text/token_ids.h"

namespace mutoscope {

// Cuts a word into the pieces whose scores have the greatest sum.
class Unigram {
 public:
  explicit Unigram(const Json& model);

  void encode(std::string_view word, TokenIds& ids) const;

 private:
  void encode_unknown(std::string_view text, TokenIds& ids) const;

  std::unordered_map<std::string, int64_t> ids_;
  std::vector<double> scores_;
  size_t longest_piece_ = 0;
  int64_t unknown_id_;
  double unknown_score_;
  bool byte_fallback_;
};

}  // namespace mutoscope
