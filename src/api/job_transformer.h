#pragma once

#include "engine/rank_context.h"
#include "model_files/model_folder.h"

// A family may have several transformers, of which a job runs one. Each is named by its subfolder.
namespace mutoscope {

// LoRAs may be added before any job. They bind to the usual transformer, unless the folder holds only another.
std::string first_transformer(const ModelFolder& model);

// The transformer is downloaded if the request is the first to need it, though never for a server's client.
std::string transformer_for_job(const ModelFolder& model, const Request& request, const Launch& launch,
                                const Observer& observer);

}  // namespace mutoscope
