#include "settings/message.h"

#include <memory>
#include <set>
#include "settings/table.h"

namespace mutoscope {

NoteSink notes_to(const Observer& observer) {
  if (observer.on_message) return observer.on_message;
  return [tell = observer.on_note](const Message& note) {
    if (tell) tell(note.text());
  };
}

void messages::append(Message& whole, const Message& more) {
  if (whole.parts.empty()) whole.setting = more.setting;
  const auto is_plain = [](const Message::Part& part) { return part.setting.empty() && !part.is_local; };
  for (const Message::Part& part : more.parts) {
    if (is_plain(part) && !whole.parts.empty() && is_plain(whole.parts.back())) {
      whole.parts.back().text += part.text;
    } else if (!part.text.empty()) {
      whole.parts.push_back(part);
    }
  }
}

void messages::append_literal(Message& whole, std::string_view literal) {
  for (size_t open = literal.find('{'); open != std::string_view::npos; open = literal.find('{')) {
    const std::string_view name = literal.substr(open + 1, literal.find('}', open) - open - 1);
    const bool is_mention = find_setting(name) != nullptr;
    append(whole, std::string(literal.substr(0, is_mention ? open : open + 1)));
    if (is_mention) append(whole, mention(name));
    literal.remove_prefix(is_mention ? open + name.size() + 2 : open + 1);
  }
  append(whole, std::string(literal));
}

Observer with_each_note_once(Observer observer) {
  observer.on_message = [noted = std::make_shared<std::set<std::string>>(),
                         tell = notes_to(observer)](const Message& note) {
    if (noted->insert(note.text()).second) tell(note);
  };
  return observer;
}

Message mention(std::string_view setting) {
  Message mentioned;
  mentioned.setting = setting;
  mentioned.parts.push_back({setting_named(setting).flag(), mentioned.setting});
  return mentioned;
}

Message local_advice(std::string text) {
  Message advice(std::move(text));
  advice.parts[0].is_local = true;
  return advice;
}

Message message_of(const std::exception& failure) {
  const auto* own = dynamic_cast<const Error*>(&failure);
  return own != nullptr ? own->message() : Message(failure.what());
}

}  // namespace mutoscope
