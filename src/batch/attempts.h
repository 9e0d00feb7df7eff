#pragma once

#include <functional>
#include <optional>

#include "mutoscope/message.h"
#include "ranks/world.h"

namespace mutoscope {

// All ranks run `work` together. If it fails on any, all give it up, get the same message, and can go on with other
// work. A stop throws Cancelled.
std::optional<Message> failure_of(World& world, const std::stop_token& stop, const World::Work& work);

}  // namespace mutoscope
