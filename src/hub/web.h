#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace mutoscope::hub {

struct Reply {
  int64_t status = 0;                          // 0 if there was no answer
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string redirect;                        // a whole address
  int64_t retry_after = 0;                     // in seconds
  std::string failure;                         // why it was not received to its end
  bool is_untrusted = false;                   // the failure was in checking the server's certificate

  bool is_success() const { return status / 100 == 2; }
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

class Digest {
 public:
  virtual ~Digest() = default;

  virtual void add(std::string_view bytes) = 0;
  // In lower-case hexadecimal. Nothing can be added afterwards.
  virtual std::string finish() = 0;
};

// What the curl module does for the library. It takes proxies and certificates from the environment.
class Web {
 public:
  // Gets the body piece by piece, and returns false to hang up.
  using BodySink = std::function<bool(const Reply& head, std::string_view bytes)>;

  virtual ~Web() = default;

  // One request, whose redirect is not followed. A stop ends it with Cancelled.
  virtual Reply get(const std::string& url, const std::vector<std::string>& headers, const BodySink& sink,
                    const std::stop_token& stop) = 0;
  // "SHA1" or "SHA256"
  virtual std::unique_ptr<Digest> digest(const char* algorithm) const = 0;
};

// What the module exports, as "mutoscope_create_web". The caller owns the result.
using WebFactory = Web*();

}  // namespace mutoscope::hub
