#include "batch/attempts.h"

#include "settings/message.h"

namespace mutoscope {

std::optional<Message> failure_of(World& world, const std::stop_token& stop, const World::Work& work) {
  // The world may put another error in place of this rank's own, which says more, such as where its state is saved.
  std::optional<Message> own;
  std::optional<Message> stopped;
  const auto watched = [&](const std::stop_token& give_up) {
    try {
      work(give_up);
    } catch (const Cancelled& error) {
      stopped = error.message();
      throw;
    } catch (const std::bad_alloc&) {
      own = "out of memory. Make a smaller or shorter video";
      throw;
    } catch (const std::exception& error) {
      own = message_of(error);
      throw;
    }
  };
  try {
    if (stop.stop_requested()) throw Cancelled("interrupted");
    world.run_job(watched, stop);
  } catch (const Cancelled& error) {
    throw Cancelled(stopped.value_or(error.message()));
  } catch (const std::exception& error) {
    if (!own) own = message_of(error);
  }
  const std::shared_ptr<Group> everyone = world.everyone();
  if (everyone->size() == 1) return own;
  const std::string text = first_ranks_text(*everyone, own ? own->text() : "");
  if (text.empty()) return std::nullopt;
  return everyone->rank() == 0 ? own : text;
}

}  // namespace mutoscope
