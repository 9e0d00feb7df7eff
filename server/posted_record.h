#pragma once

#include "fields.h"

namespace mutoscope::server {

// A client may post a video's record as the body, or in the field `record`. `take_record` moves it out of `fields`, and
// returns its settings and its LoRAs as the fields of a job. The result is null if no record was posted.
// A record of another model than the one with these `fingerprints` gets a Refusal, and so does one that names a file
// which was not uploaded.
ordered_json take_record(Fields& fields, const Config& config, const std::map<std::string, std::string>& fingerprints);

}  // namespace mutoscope::server
