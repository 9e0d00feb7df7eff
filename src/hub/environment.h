#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

// The variables of huggingface_hub, with its defaults.
namespace mutoscope::hub {

// The value of the first that is set.
std::string first_variable(std::initializer_list<const char*> names);

std::string cache_root();
// With no slash at its end.
std::string endpoint();
// Empty if there is none.
std::string token();
bool is_offline();
// The seconds of silence after which a connection counts as lost.
int64_t timeout();

}  // namespace mutoscope::hub
