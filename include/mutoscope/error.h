#pragma once

#include <memory>
#include <stdexcept>

#include "mutoscope/message.h"

namespace mutoscope {

/// Error is the base of every exception that the library throws on purpose. Its message is meant for the user.
class Error : public std::runtime_error {
 public:
  explicit Error(Message message)
      : std::runtime_error(message.text()), message_(std::make_shared<const Message>(std::move(message))) {}

  /// The result has the same text as `what`, and also names the settings that it mentions and the one at fault.
  const Message& message() const { return *message_; }

 private:
  std::shared_ptr<const Message> message_;  // The message is shared, so that copying an exception can't throw.
};

/// An argument or a file is wrong, or the job can't be done on this machine. Nothing has been written.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Something failed while running, such as a full disk or a sampler that diverged.
class RunError : public Error {
 public:
  using Error::Error;
};

/// The caller asked to stop.
class Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace mutoscope
