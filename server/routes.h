#pragma once

#include "fields.h"
#include "intake.h"
#include "lora_catalog.h"
#include "metrics.h"
#include "preset_shelf.h"
#include "queue.h"

namespace mutoscope::server {

// Routes answers the request at each address.
struct Routes {
  // The handlers must not outlive this object.
  HttpHandlers handlers() const;

  const Config& config;
  const Store& store;
  Queue& queue;
  Intake& intake;
  LoraCatalog& loras;
  PresetShelf& presets;
  Metrics& metrics;
  int64_t started_at = unix_time();

 private:
  HttpReply route(const HttpRequest& request) const;
  HttpReply create(Fields fields) const;
  HttpReply list(const HttpRequest& request) const;
  HttpReply about_video(const HttpRequest& request, const std::string& id) const;
  HttpReply content(const HttpRequest& request, const std::string& id) const;
  HttpReply about_preset(const HttpRequest& request, const std::string& name) const;
  HttpReply measurements() const;
  ordered_json model() const;
  Video find(const std::string& id) const;
};

}  // namespace mutoscope::server
