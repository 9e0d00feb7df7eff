#pragma once

#include <string>
#include <vector>

namespace mutoscope {

/// A Message is an error or a note for the user. It keeps track of the settings that it mentions, so that a program can
/// replace their flags with its own names for them.
struct Message {
  struct Part {
    std::string text;     ///< If the part mentions a setting, the text is that setting's flag.
    std::string setting;  ///< This names the field of Request that the part mentions, if any.
    /// A local part is about this machine's files and commands, so it is of no use to a remote client.
    bool is_local = false;
  };

  Message() = default;
  Message(std::string text) : parts{{std::move(text)}} {}  // NOLINT(google-explicit-constructor)
  Message(const char* text) : parts{{text}} {}             // NOLINT(google-explicit-constructor)

  /// The result is the message as the command line prints it.
  std::string text() const {
    std::string whole;
    for (const Part& part : parts) whole += part.text;
    return whole;
  }

  std::vector<Part> parts;
  std::string setting;  ///< This names the setting that is at fault, if that is known.
};

}  // namespace mutoscope
