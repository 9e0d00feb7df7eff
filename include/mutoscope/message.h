#pragma once

#include <string>
#include <vector>

namespace mutoscope {

/// An error or a note for the user. It keeps track of the settings that it mentions, so that a program can call them by
/// its own names.
struct Message {
  struct Part {
    std::string text;     ///< for a setting, its flag
    std::string setting;  ///< the name of the field of Request that this part mentions, if any
    /// The part tells of this machine's files and commands, which is of no use to a remote client.
    bool is_local = false;
  };

  Message() = default;
  Message(std::string text) : parts{{std::move(text)}} {}  // NOLINT(google-explicit-constructor)
  Message(const char* text) : parts{{text}} {}             // NOLINT(google-explicit-constructor)

  /// The message as the command line prints it.
  std::string text() const {
    std::string whole;
    for (const Part& part : parts) whole += part.text;
    return whole;
  }

  std::vector<Part> parts;
  std::string setting;  ///< the one that is at fault, if that is known
};

}  // namespace mutoscope
