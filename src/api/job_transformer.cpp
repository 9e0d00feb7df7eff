#include "api/job_transformer.h"

#include "hub/name.h"
#include "model_files/downloads.h"

namespace mutoscope {

std::string first_transformer(const ModelFolder& model) {
  for (const Family::FurtherPart& part : model.family().further_parts) {
    if (part.replaces_transformer && !model.checkpoint_if_readable("transformer") &&
        model.checkpoint_if_readable(part.subfolder))
      return part.subfolder;
  }
  return "transformer";
}

std::string transformer_for_job(const ModelFolder& model, const Request& request, const Launch& launch,
                                const Observer& observer) {
  std::string subfolder = model.family().transformer_for(request);
  const bool may_download = subfolder != "transformer" && !model.is_replaced("transformer") && !launch.model;
  if (may_download && !model.checkpoint_if_readable(subfolder))
    downloaded(hub::name_of_cached(model.part(subfolder).path()), "transformer", observer);
  return subfolder;
}

}  // namespace mutoscope
