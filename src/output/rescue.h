#pragma once

#include <functional>

#include "output/journal.h"

namespace mutoscope {

// Saves what a run has made when it can't finish.
class Rescue {
 public:
  // The first two must outlive it. What has no room beside the output goes to the temporary or the cache folder, for
  // its owner's eyes alone, unless it `stays_beside_output`.
  Rescue(const OutputDescription& output, const Options& options, bool stays_beside_output)
      : output_(output), options_(options), stays_beside_output_(stays_beside_output) {}

  // Samples a whole clip. If a file changes meanwhile, the sample is saved along with the job's own --inputs, if any.
  Latents guard_sampling(const Job& job, Networks& networks, Hooks hooks, const File& inputs) const;
  // Calls `write` for a whole clip, and saves the latents if that fails. Both say in their errors what was saved.
  void guard_output(const std::function<void()>& write) const;

  // Saves the finished latents, and returns the sentence that ends the failure's message.
  Message save_latents(Journal& journal) const;
  // The same by leaving the journal as it is, which takes no time and no room.
  Message keep(Journal& journal) const;

  // Points at what earlier runs have left beside the output, except the file that is being decoded.
  void note_unfinished_runs(const NoteSink& note, const std::string& decoded = "") const;

 private:
  using Writer = std::function<void(OutputFile&)>;

  // It makes a file for --inputs, with what the job's own held.
  Message save_sample(const Midway& midway, const Request& settings, const File& inputs) const;
  // Both return the file's path, which is empty if it could not be written.
  std::string save_beside(const Writer& write) const;
  std::string save_elsewhere(const Writer& write) const;
  std::string decode_command(const std::string& path, bool is_this_models = true) const;

  const OutputDescription& output_;
  const Options& options_;
  bool stays_beside_output_;
};

}  // namespace mutoscope
