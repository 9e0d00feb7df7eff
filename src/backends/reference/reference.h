#pragma once

#include <memory>

#include "backends/backend.h"

namespace mutoscope {

// Plain scalar code on one thread: the definition of every operation, and the oracle for the other back ends.
std::unique_ptr<Backend> create_reference_backend();

}  // namespace mutoscope
