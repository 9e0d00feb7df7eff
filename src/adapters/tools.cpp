#include "adapters/tools.h"

#include <algorithm>

namespace mutoscope {

void report_unmatched(const std::vector<WeightedAdapter>& adapters, const std::vector<ModelMatch>& matches,
                      const ToolOptions& options) {
  for (size_t i = 0; i < adapters.size() && !options.allow_unmatched; ++i)
    matches[i].refuse_unmatched(adapters[i].adapter);
  for (size_t i = 0; i < adapters.size(); ++i)
    std::ranges::for_each(matches[i].notes(adapters[i].adapter), options.note);
}

std::vector<std::string> files_of(const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model) {
  std::vector<std::string> files = model ? model->files() : std::vector<std::string>();
  for (const WeightedAdapter& one : adapters)
    files.insert(files.end(), one.adapter.files.begin(), one.adapter.files.end());
  return files;
}

}  // namespace mutoscope
