#pragma once

#include <functional>

#include "output/journal.h"

namespace mutoscope {

// Rescue leaves a run's finished latents for `decode` when the run can't finish.
class Rescue {
 public:
  // `output` and `options` must outlive this object. A file that has no room beside the output goes to the temporary or
  // the cache folder, readable only by its owner, unless `stays_beside_output` is true.
  Rescue(const OutputDescription& output, const Options& options, bool stays_beside_output)
      : output_(output), options_(options), stays_beside_output_(stays_beside_output) {}

  // `guard_sampling` calls `sample` for a whole clip, and leaves a long video's finished windows in the journal if that
  // fails.
  Latents guard_sampling(const std::function<Latents()>& sample, const Request& settings, Journal& journal) const;
  // `guard_output` calls `write` for a whole clip, and saves the latents if that fails. The errors of both guards say
  // what was saved.
  void guard_output(const std::function<void()>& write, Journal& journal) const;

  // `save_latents` saves the finished latents, and returns the sentence that ends the failure's message.
  Message save_latents(Journal& journal) const;
  // `keep` does the same by leaving the journal as it is, which takes no time and no disk space.
  Message keep(Journal& journal) const;

  // A note points at each journal that an earlier run has left beside the output, except the file `decoded`.
  void note_unfinished_runs(const NoteSink& note, const std::string& decoded = "") const;

 private:
  using Writer = std::function<void(OutputFile&)>;

  // Both functions return the file's path, which is empty if the file could not be written.
  std::string save_beside(const Writer& write) const;
  std::string save_elsewhere(const Writer& write) const;
  std::string decode_command(const std::string& path, const std::string& flags, bool is_this_models = true) const;

  const OutputDescription& output_;
  const Options& options_;
  bool stays_beside_output_;
};

}  // namespace mutoscope
