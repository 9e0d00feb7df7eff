#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "refusal.h"

// All that the server needs of HTTP. cpp-httplib stays behind it, since its header is slow to compile.
namespace mutoscope::server {

constexpr int64_t kMostBodyBytes = int64_t{20} << 20;

struct FormPart {
  std::string_view name;
  std::string_view content;
  bool is_file;
};

// Its views last as long as the call that gets it.
struct HttpRequest {
  // Empty if it is absent.
  std::string header(const std::string& lowercase_name) const {
    return headers.contains(lowercase_name) ? headers.at(lowercase_name) : "";
  }

  std::string method;  // "GET" for HEAD too
  std::string path;
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;
  std::string_view body;
  std::vector<FormPart> form;  // in place of a multipart body. Parts of one name keep their order
};

struct HttpReply {
  int status = 200;
  std::string type;
  std::string body;
  std::string file;  // to send in place of a body, whole or in ranges
  std::map<std::string, std::string> headers;
};

struct HttpHandlers {
  // Sees a request before its body is read, and may answer it.
  std::function<std::optional<HttpReply>(const HttpRequest&)> screen;
  std::function<HttpReply(const HttpRequest&)> answer;
  // For a request that is not good HTTP.
  std::function<HttpReply(const Refusal&)> refuse;
  std::function<void(const std::string& method, const std::string& path, int status)> on_reply;
};

class Listener {
 public:
  // Takes the port, or any free one for 0.
  Listener(const std::string& ip, int port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  std::string url() const;
  // Answers on threads of its own until the result is dropped. The handlers must not throw.
  [[nodiscard]] std::shared_ptr<void> start(const HttpHandlers& handlers);

 private:
  class Server;

  std::unique_ptr<Server> server_;
  std::string ip_;
  int port_;
};

}  // namespace mutoscope::server
