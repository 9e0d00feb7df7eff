#pragma once

#include <exception>
#include <functional>
#include <string_view>
#include <type_traits>
#include "core/text.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

using NoteSink = std::function<void(const Message&)>;

// It is never empty, even if the observer takes no notes.
NoteSink notes_to(const Observer& observer);

namespace messages {

void append(Message& whole, const Message& more);
void append_literal(Message& whole, std::string_view literal);

template <typename Part>
void append_any(Message& whole, const Part& part) {
  if constexpr (std::is_array_v<Part>) {
    append_literal(whole, part);
  } else if constexpr (std::is_same_v<Part, Message>) {
    append(whole, part);
  } else {
    append(whole, concat(part));
  }
}

}  // namespace messages

// Works like concat, but in a string literal a setting's name in braces mentions that setting, and each front then
// spells it in its own way. No other part is searched, so users' text stays text. A message that opens with a setting
// blames it.
template <typename... Parts>
Message message(const Parts&... parts) {
  Message whole;
  (messages::append_any(whole, parts), ...);
  return whole;
}

// The name must be that of a row.
Message mention(std::string_view setting);

// Marks text that tells of this machine's files and commands.
Message local_advice(std::string text);

Message message_of(const std::exception& failure);

}  // namespace mutoscope
