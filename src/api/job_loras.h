#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>
#include "engine/bindings.h"
#include "engine/rank_context.h"
#include "model_files/lora_labels.h"

namespace mutoscope {

// PipelineLoras holds a pipeline's LoRAs: first those that its caller binds, then those that the latest request names.
class PipelineLoras {
 public:
  // All arguments must outlive this object.
  PipelineLoras(const ModelFolder& model, const Recipe& recipe, Networks& networks, const Options& options,
                const Launch& launch);

  Adapter add(const std::string& name, AdapterOptions options, const Observer& observer);

  // `remove` and `bind` change the weights at once, or at the next step if a job is running. Outside a job they also
  // unbind the last request's LoRAs. If `bind` fails, nothing changes.
  void remove(const Adapter& adapter, bool in_a_job);
  void bind(std::vector<Binding> bindings, bool in_a_job);
  // The result has the caller's own bindings, without the request's.
  std::vector<Binding> bound() const;

  // A request's LoRAs replace those of the last request. A file that is unchanged since an earlier job is not reread.
  void use_for_job(const std::vector<Lora>& loras, const Observer& observer);

  Bindings& bindings() { return bindings_; }
  std::vector<LabelledLora> labelled() const { return labels_.of(bindings_.current()); }

  // The result is the size of the largest file that is copied into memory under this budget.
  int64_t most_copied_under(std::optional<int64_t> budget) const;

 private:
  // Each entry stands for a file that some request has named.
  struct Cached {
    std::string version;  // The version has the path, and the metadata that change when the file does.
    int64_t bytes;
    Adapter adapter;
    std::vector<Message> notes;
  };

  const Cached& cached(const Lora& lora, const Observer& observer);
  void choose(std::vector<Binding> own, std::vector<Binding> of_job, bool applies);
  void drop_spare_files();

  const ModelFolder& model_;
  const Recipe& recipe_;
  const Options& options_;
  const Launch& launch_;
  Bindings bindings_;
  LoraLabels labels_;
  std::vector<Binding> own_;
  std::vector<Binding> of_job_;
  std::list<Cached> cache_;  // The most recently used file comes first.
};

}  // namespace mutoscope
