#include "api/requests.h"

#include <algorithm>
#include "engine/resolving.h"
#include "formats/safetensors.h"
#include "model_files/models_dir.h"
#include "settings/checks.h"
#include "settings/loras.h"

namespace mutoscope {
namespace {

std::vector<Lora> take_tagged_loras(std::string& prompt, const Options& options) {
  const ModelsDir models(options.models_dir);
  if (!models) return take_lora_tags(prompt, options.lora_model_dir);
  const auto find = [&](std::string_view name) {
    const std::string path = find_lora_in(options.lora_model_dir, name);
    return path.empty() ? models.find(name, "adapter").value_or("") : path;
  };
  return take_lora_tags(prompt, find, concat("is not in ", models.root(), "/loras. Check its name"));
}

}  // namespace

Request accepted(const Request& typed, const Options& options, const ModelFolder& model) {
  Request request = checked(typed);
  refuse_foreign_settings(request, model);

  refuse_stray_lora_tags(request);
  std::ranges::move(take_tagged_loras(request.prompt, options), std::back_inserter(request.loras));
  if (request.upsampler.empty() && std::ranges::count(request.loras, Stages::second, &Lora::stages) > 0)
    throw InputError(message("{stage_two_loras} needs {upsampler}. For a run of one stage, use {loras}"));

  if (request.no_rewrite) return without_rewriter(request);
  for (const char* name : {"max_tokens", "temperature", "top_k", "top_p"}) {
    if (request.rewriter.empty() && is_set(setting_named(name), request))
      throw InputError(message(mention(name), " requires {rewriter}"));
  }
  if (is_to_be_rewritten(request) && has_prompt_embeddings(request))
    throw InputError(message(request.inputs, ": holds prompt_embeds, so {rewriter} would change nothing"));
  return request;
}

bool has_prompt_embeddings(const Request& request) {
  return !request.inputs.empty() && read_safetensors(File::open(request.inputs)).tensors.contains("prompt_embeds");
}

Request without_rewriter(Request request) {
  request.rewriter.clear();
  request.max_tokens = request.top_k = std::nullopt;
  request.temperature = request.top_p = std::nullopt;
  return request;
}

}  // namespace mutoscope
