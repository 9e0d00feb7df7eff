#pragma once

#include <functional>
#include "fields.h"
#include "planners.h"
#include "store.h"

namespace mutoscope::server {

// Intake turns what a client has posted into a checked job with every default filled in. It plans on pipelines of its
// own, so it need not wait for the job that is running.
class Intake {
 public:
  // A Trial gets a job with the default settings, whose images last as long as the call.
  using Trial = std::function<void(const Request& usual)>;

  // The constructor throws an InputError if the model could run no job at all. `stop` is the server's stop token.
  Intake(const Config& config, const Store& store, const std::string& scratch_id, std::stop_token stop,
         const Trial& trial);

  const ServedModel& model() const { return model_; }
  // A job that gives no settings gets these.
  const ordered_json& defaults() const { return defaults_; }
  // The result is Report::summary for a job with the default settings.
  const std::string& summary() const { return summary_; }
  // The result is the reply to GET /v1/settings.
  const ordered_json& form() const { return form_; }
  // `check_model` throws a Refusal unless a client may mean the served model by this name.
  void check_model(const std::string& name) const;

  // Any thread may call `accept`. The uploads are on the disk when it returns. If it throws a Refusal, it may leave
  // files behind.
  Video accept(const Fields& fields, const std::string& id);

 private:
  void find_defaults(const std::string& scratch_id, const Trial& trial);
  Request read_request(const ordered_json& values) const;
  std::vector<Lora> read_adapters(const ordered_json& values, Request& request) const;
  Report plan(Request request, std::optional<double> seconds, Video& video);

  const Config& config_;
  const Store& store_;
  std::stop_token stop_;
  Planners planners_;
  ServedModel model_;
  ordered_json defaults_;
  ordered_json form_;
  std::string summary_;
};

}  // namespace mutoscope::server
