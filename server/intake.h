#pragma once

#include <functional>
#include "fields.h"
#include "planners.h"
#include "store.h"

namespace mutoscope::server {

// Turns what a client has posted into a checked job with every default filled in. It plans on pipelines of its own, so
// it need not wait for the job that is running.
class Intake {
 public:
  // Gets a job with the default settings, whose images last as long as the call.
  using Trial = std::function<void(const Request& usual)>;

  // Throws an InputError if the model could run no job at all. `stop` is the server's.
  Intake(const Config& config, const Store& store, const std::string& scratch_id, std::stop_token stop,
         const Trial& trial);

  const ServedModel& model() const { return model_; }
  // The settings of a job that gives none.
  const ordered_json& defaults() const { return defaults_; }
  // As in Report::summary, for such a job.
  const std::string& summary() const { return summary_; }
  // Throws a Refusal unless a client may mean our model by this name.
  void check_model(const std::string& name) const;

  // For any thread. The uploads are on the disk when it returns. Throws a Refusal, and may then leave files behind.
  Video accept(const Fields& fields, const std::string& id);

 private:
  void find_defaults(const std::string& scratch_id, const Trial& trial);
  Request read_request(const ordered_json& values) const;
  std::vector<Lora> read_adapters(const ordered_json& values, Request& request) const;
  Report plan(const Request& request, Video& video);

  const Config& config_;
  const Store& store_;
  std::stop_token stop_;
  Planners planners_;
  ServedModel model_;
  ordered_json defaults_;
  std::string summary_;
};

}  // namespace mutoscope::server
