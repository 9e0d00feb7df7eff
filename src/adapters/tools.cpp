#include "adapters/tools.h"

#include <algorithm>

#include "formats/integrity.h"

namespace mutoscope {

void report_unmatched(const std::vector<WeightedAdapter>& adapters, const std::vector<ModelMatch>& matches,
                      const ToolOptions& options) {
  for (size_t i = 0; i < adapters.size() && !options.allow_unmatched; ++i)
    matches[i].refuse_unmatched(adapters[i].adapter);
  for (size_t i = 0; i < adapters.size(); ++i)
    std::ranges::for_each(matches[i].notes(adapters[i].adapter), options.note);
}

void check_sources(const Ops& ops, const std::vector<WeightedAdapter>& adapters,
                   const std::optional<BaseModel>& model) {
  ops.check_for_stop();
  for (const WeightedAdapter& one : adapters) one.adapter.source.check_unchanged();
  if (!model) return;
  for (const BaseModel::Source& source : model->sources) check_unchanged(source.checkpoint);
}

std::vector<std::string> files_of(const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model) {
  std::vector<std::string> files = model ? model->files() : std::vector<std::string>();
  for (const WeightedAdapter& one : adapters)
    files.insert(files.end(), one.adapter.files.begin(), one.adapter.files.end());
  return files;
}

}  // namespace mutoscope
