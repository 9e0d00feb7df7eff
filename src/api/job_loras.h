#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>
#include "engine/bindings.h"
#include "engine/rank_context.h"
#include "model_files/lora_labels.h"

namespace mutoscope {

// A pipeline's LoRAs: those that its caller registers and binds, and after them those that the latest request names.
class PipelineLoras {
 public:
  // All must outlive it.
  PipelineLoras(const ModelFolder& model, const Recipe& recipe, Networks& networks, const Options& options,
                const Launch& launch);

  Adapter add(const std::string& name, AdapterOptions options, const Observer& observer);

  // These two change the weights at once, unless a job is running, whose next step does so. Outside a job they also
  // end the use of the last request's LoRAs. If `bind` fails, all is as it was.
  void remove(const Adapter& adapter, bool in_a_job);
  void bind(std::vector<Binding> bindings, bool in_a_job);
  // The caller's own.
  std::vector<Binding> bound() const;

  // Puts a request's LoRAs in place of the last one's. A file that is unchanged since an earlier job is not read again.
  void use_for_job(const std::vector<Lora>& loras, const Observer& observer);

  Bindings& bindings() { return bindings_; }
  std::vector<LabelledLora> labelled() const { return labels_.of(bindings_.current()); }

  // The size of the largest file that is copied into memory under this budget.
  int64_t most_copied_under(std::optional<int64_t> budget) const;

 private:
  // A file that some request has named.
  struct Cached {
    std::string version;  // It has the path, and all that changes when the file does.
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
  std::list<Cached> cache_;  // The latest comes first.
};

}  // namespace mutoscope
