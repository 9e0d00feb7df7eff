#include "mutoscope/pipeline.h"

#include "api/job_transformer.h"
#include "api/pipeline_implementation.h"
#include "api/requests.h"
#include "api/running.h"
#include "families/registry.h"
#include "model_files/default_type.h"
#include "model_files/downloads.h"

namespace mutoscope {

Pipeline::Implementation::Implementation(const Options& options, const Launch& launch)
    : options_(options),
      launch_(launch),
      own_model_(launch.model ? launch.model : std::make_shared<ModelFolder>(options_, all_families())),
      context_(options, launch, stored_eight_bit_format(model_)),
      rewriter_context_(launch.has_rewriter ? context_for_rewriter(options_, launch_) : nullptr) {
  bindings_.use_transformer(first_transformer(model_));
}

void Pipeline::Implementation::check(const Request& typed, const Observer& observer) {
  const Running running(running_, ops_, observer.stop);
  const Request request = take_in(typed, observer);
  check_job(request, observer);
  if (is_to_be_rewritten(request)) plan_rewriter(request, observer);
}

Pipeline::Pipeline(const Options& options) : Pipeline(options, Observer()) {}
Pipeline::Pipeline(const Options& options, const Observer& observer)
    : Pipeline(downloaded(options, all_families(), observer), Launch{.answers_user = true}) {}
Pipeline::Pipeline(const Options& options, const Launch& launch)
    : implementation_(std::make_unique<Implementation>(options, launch)) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

Report Pipeline::plan(const Request& request, const Observer& observer) {
  return implementation_->plan(request, observer);
}

void Pipeline::check(const Request& request, const Observer& observer) { implementation_->check(request, observer); }

Report Pipeline::generate(const Request& request, const Observer& observer) {
  return implementation_->generate(request, observer);
}

Report Pipeline::decode(const std::string& latents, const Request& request, const Observer& observer) {
  return implementation_->decode(latents, request, observer);
}

Adapter Pipeline::add_adapter(const std::string& path, const AdapterOptions& options, const Observer& observer) {
  return implementation_->loras().add(path, options, observer);
}

void Pipeline::remove_adapter(const Adapter& adapter) {
  implementation_->loras().remove(adapter, implementation_->is_running());
}

void Pipeline::bind(std::vector<Binding> bindings) {
  implementation_->loras().bind(std::move(bindings), implementation_->is_running());
}

std::vector<Binding> Pipeline::bindings() const { return implementation_->loras().bound(); }

std::vector<std::string> Pipeline::bindable_weights() { return implementation_->loras().bindings().bindable_weights(); }

}  // namespace mutoscope
