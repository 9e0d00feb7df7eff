#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/noise.h"
#include "engine/recipe.h"
#include "sampling/reuse.h"

namespace mutoscope {

// A Snapshot holds what a job carries from one step to the next. Whatever the job computes from its request alone, such
// as its prompts' embeddings, it computes again when it resumes.
struct Snapshot {
  void set_number(const std::string& name, double value);
  void set_noise(const std::string& name, const Noise& noise);
  void set_reuse(const std::string& name, const Reuse& reuse);

  // These refuse the file `source` if it lacks the value. A tensor is f32 on the host.
  const Tensor& tensor(const std::string& name, const Shape& shape) const;
  double number(const std::string& name) const;
  Noise noise(const std::string& name) const;
  void restore_reuse(const std::string& name, Reuse& reuse) const;

  int64_t step = 0;  // This many of the job's steps are finished.
  // These tensors are the same on every rank. They may be on the device, and nothing may change them later.
  std::map<std::string, Tensor> tensors;
  // These are views of this rank's KV cache, which is too large to copy. The next step may write to them, provided that
  // it would write the same if it were taken again. All ranks have as many views.
  std::vector<Tensor> kv_cache;
  std::string source;
};

// A job hands over a snapshot after each step. To resume, it runs from its start but takes none of the finished steps,
// and then takes up the saved snapshot. All ranks make the same calls.
class Snapshots {
 public:
  virtual ~Snapshots() = default;

  virtual void reach(Snapshot snapshot) = 0;
  // The job is about to change its KV cache in a way that can't be repeated, which spoils any views of it.
  virtual void forget_kv_cache() = 0;

  // The result is null unless the job resumes and has yet to call `arrive`.
  virtual const Snapshot* saved() const = 0;
  // The result has the latents that the job would emit next, as an earlier run finished them.
  virtual Tensor recall_chunk(const Shape& shape) = 0;
  // Rank 0 alone calls this, to put the finished windows into the start of `all`.
  virtual void recall_windows(const Latents& all) = 0;
  // The result is false, and the views stay as they are, if the saved cache is for other ranks or another type.
  virtual bool restore_kv_cache(std::span<const Tensor> views) = 0;
  // The job is now where it was when it handed over the saved snapshot.
  virtual void arrive() = 0;
};

}  // namespace mutoscope
