#pragma once

#include <exception>
#include <functional>
#include <string_view>
#include <type_traits>
#include "core/text.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

using NoteSink = std::function<void(const Message&)>;

// The result is always callable, even if the observer takes no notes.
NoteSink notes_to(const Observer& observer);
// The result passes on a note only the first time that it comes.
Observer with_each_note_once(Observer observer);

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

// `message` works like concat, except that a setting's name in braces in a string literal mentions that setting, which
// each front then spells in its own way. Only literals are searched, so users' text stays text. A message that opens
// with a setting blames that setting.
template <typename... Parts>
Message message(const Parts&... parts) {
  Message whole;
  (messages::append_any(whole, parts), ...);
  return whole;
}

// `setting` must be the name of a row in the settings table.
Message mention(std::string_view setting);

// The result marks `text` as being about this machine's files and commands, which a remote client can't use.
Message local_advice(std::string text);

Message message_of(const std::exception& failure);

}  // namespace mutoscope
