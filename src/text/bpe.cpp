#include "text/bpe.h"

#include <algorithm>
#include <iomanip>
#include <queue>

#include "core/text.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr int64_t kLargestMergedId = (int64_t{1} << 31) - 1;
constexpr int64_t kGone = -1;

int64_t key_of(int64_t left, int64_t right) { return left << 31 | right; }

// Older files write a merge as one string, with a space between its halves.
std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (!merge.is_string()) return {merge.at(0).string(), merge.at(1).string()};
  const std::string both = merge.string();
  const size_t space = both.find(' ');
  if (space == std::string::npos) merge.refuse("must be two pieces");
  return {both.substr(0, space), both.substr(space + 1)};
}

}  // namespace

Bpe::Bpe(const Json& model)
    : fuses_unknown_(model["fuse_unk"].boolean_or(false)),
      byte_fallback_(model["byte_fallback"].boolean_or(false)),
      prefers_whole_words_(model["ignore_merges"].boolean_or(false)) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].string_or("").empty()) model[key].refuse("is not supported");
  }
  for (const auto& [piece, id] : model["vocab"].members()) ids_[piece] = id.integer(0, kLargestMergedId);
  if (model["unk_token"]) unknown_id_ = find(model["unk_token"].string());
  const Json merges = model["merges"];
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const auto [left, right] = halves_of(merges.at(rank));
    if (!find(left) || !find(right) || !find(left + right))
      merges.at(rank).refuse("has a piece that is not in the vocabulary");
    merges_[key_of(ids_.at(left), ids_.at(right))] = {static_cast<int64_t>(rank), ids_.at(left + right)};
  }
}

std::optional<int64_t> Bpe::find(const std::string& piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

TokenIds Bpe::characters_of(std::string_view word) const {
  TokenIds ids;
  bool after_unknown = false;
  for (const unicode::Character character : unicode::characters(word)) {
    std::vector<std::optional<int64_t>> own{find(std::string(character.bytes))};
    if (!own[0] && byte_fallback_) {
      own.clear();
      for (const unsigned char byte : character.bytes) {
        own.push_back(find(concat("<0x", std::hex, std::uppercase, std::setw(2), std::setfill('0'), int{byte}, ">")));
      }
    }
    const bool known = std::ranges::all_of(own, &std::optional<int64_t>::has_value);
    if (known) std::ranges::transform(own, std::back_inserter(ids), [](const auto& id) { return *id; });
    if (!known && unknown_id_ && !(after_unknown && fuses_unknown_)) ids.push_back(*unknown_id_);
    after_unknown = !known;
  }
  return ids;
}

// Gemma's whole prompt is one word, so the merges wait in a heap: the lowest rank first, and then the leftmost.
void Bpe::encode(std::string_view word, TokenIds& ids) const {
  if (const auto whole = prefers_whole_words_ ? find(std::string(word)) : std::nullopt) return ids.push_back(*whole);
  TokenIds pieces = characters_of(word);
  const int64_t count = std::ssize(pieces);
  std::vector<int64_t> previous(count);
  std::vector<int64_t> next(count);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || pieces[left] == kGone || next[left] == count) return nullptr;
    const auto found = merges_.find(key_of(pieces[left], pieces[next[left]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Waiting = std::pair<int64_t, int64_t>;  // rank and place
  std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
  const auto offer = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) waiting.emplace(merge->rank, left);
  };
  for (int64_t place = 0; place < count; ++place) {
    previous[place] = place - 1;
    next[place] = place + 1;
    offer(place);
  }
  while (!waiting.empty()) {
    const auto [rank, left] = waiting.top();
    waiting.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
    pieces[left] = merge->id;
    pieces[next[left]] = kGone;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  std::ranges::remove_copy(pieces, std::back_inserter(ids), kGone);
}

}  // namespace mutoscope
