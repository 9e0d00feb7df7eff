#pragma once

#include <stdexcept>

namespace mutoscope {

/// The base of every exception that the library throws on purpose. Its message is meant for the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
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
