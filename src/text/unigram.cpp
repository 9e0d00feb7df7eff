#include "text/unigram.h"

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kLongestPiece = 256;  // bytes; the search's cost grows with its square
constexpr double kUnknownPenalty = 10;

// The best way found to reach some character of a word.
struct Path {
  double score = 0;
  size_t last_piece_start = 0;
  int64_t last_id = -1;
};

}  // namespace

Unigram::Unigram(const Json& model) : byte_fallback_(model["byte_fallback"].boolean_or(false)) {
  if (const std::string type = model["type"].string_or("Unigram"); type != "Unigram") {
    model["type"].refuse(concat("is ", quote(type), ", but T5 needs Unigram. This is another model's tokenizer"));
  }
  const Json vocabulary = model["vocab"];
  if (vocabulary.size() == 0) vocabulary.refuse("is empty");
  ids_.reserve(vocabulary.size());
  for (size_t id = 0; id < vocabulary.size(); ++id) {
    const Json entry = vocabulary.at(id);
    std::string piece = entry.at(0).string();
    if (piece.size() > kLongestPiece) entry.refuse("is too long for a piece");
    longest_piece_ = std::max(longest_piece_, piece.size());
    ids_[std::move(piece)] = static_cast<int64_t>(id);
    scores_.push_back(entry.at(1).number());
  }
  unknown_id_ = model["unk_id"].integer(0, std::ssize(scores_) - 1);
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
}

void Unigram::encode(std::string_view word, TokenIds& ids) const {
  const std::vector<unicode::Character> characters = unicode::characters(word);
  const auto text_of = [&](size_t start, size_t end) {
    return std::string(characters[start].bytes.begin(), characters[end - 1].bytes.end());
  };
  std::vector<Path> best(characters.size() + 1);
  for (size_t start = 0; start < characters.size(); ++start) {
    const auto offer = [&](size_t end, int64_t id, double score) {
      const Path path{best[start].score + score, start, id};
      if (best[end].last_id < 0 || path.score > best[end].score) best[end] = path;
    };
    for (size_t end = start + 1; end <= characters.size(); ++end) {
      const std::string piece = text_of(start, end);
      if (const auto known = ids_.find(piece); known != ids_.end()) {
        offer(end, known->second, scores_[known->second]);
      } else if (end == start + 1) {
        offer(end, unknown_id_, unknown_score_);
      }
      if (piece.size() >= longest_piece_) break;
    }
  }

  std::vector<size_t> ends;
  for (size_t end = characters.size(); end > 0; end = best[end].last_piece_start) ends.push_back(end);
  std::string unknown;  // a run of unknown characters is one token
  for (const size_t end : std::views::reverse(ends)) {
    if (best[end].last_id == unknown_id_) {
      unknown += text_of(best[end].last_piece_start, end);
      continue;
    }
    encode_unknown(unknown, ids);
    unknown.clear();
    ids.push_back(best[end].last_id);
  }
  encode_unknown(unknown, ids);
}

void Unigram::encode_unknown(std::string_view text, TokenIds& ids) const {
  constexpr std::string_view kHex = "0123456789ABCDEF";
  // The unknown token's own text stays that token.
  if (!text.empty() && ids_.contains(std::string(text))) return ids.push_back(ids_.at(std::string(text)));
  TokenIds bytes;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const auto known = byte_fallback_ ? ids_.find(concat("<0x", kHex[byte / 16], kHex[byte % 16], ">")) : ids_.end();
    if (known == ids_.end()) return ids.push_back(unknown_id_);
    bytes.push_back(known->second);
  }
  ids.insert(ids.end(), bytes.begin(), bytes.end());
}

}  // namespace mutoscope
