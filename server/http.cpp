#include "http.h"

// The default of 5 makes clients that come together wait a second to try again.
#define CPPHTTPLIB_LISTEN_BACKLOG 512
#include <httplib.h>

#include "core/text.h"

namespace mutoscope::server {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostConnections = 256;

// Each connection gets its own thread, so that a slow one delays no other.
class Threads final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> work) override try {
    threads_.remove_if([](const Thread& one) { return one.done.load(); });
    std::list<Thread> added(1);
    added.front().thread = std::jthread([work = std::move(work), &done = added.front().done] {
      work();
      done = true;
    });
    threads_.splice(threads_.end(), added);
    return true;
  } catch (const std::system_error&) {
    return false;
  }

  void shutdown() override { threads_.clear(); }

 private:
  struct Thread {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  std::list<Thread> threads_;
};

// Connections tracks the open sockets. When there are too many, the one that has gone longest without starting a
// request is cut off.
class Connections {
 public:
  void add(int socket) {
    const std::scoped_lock lock(mutex_);
    sockets_.push_back(socket);
    if (!open_) shutdown(socket, SHUT_RDWR);
    if (sockets_.size() <= kMostConnections) return;
    shutdown(sockets_.front(), SHUT_RDWR);
    sockets_.pop_front();
  }

  void mark_as_active(int socket) {
    const std::scoped_lock lock(mutex_);
    if (sockets_.remove(socket) > 0) sockets_.push_back(socket);
  }

  void remove(int socket) {
    const std::scoped_lock lock(mutex_);
    sockets_.remove(socket);
    removed_.notify_all();
  }

  // Replies that are being sent get one second to finish.
  void close_all() {
    std::unique_lock lock(mutex_);
    open_ = false;
    for (const int socket : sockets_) shutdown(socket, SHUT_RD);
    removed_.wait_for(lock, 1s, [this] { return sockets_.empty(); });
    for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);
  }

 private:
  std::mutex mutex_;
  std::condition_variable removed_;
  std::list<int> sockets_;
  bool open_ = true;
};

HttpRequest request_of(const httplib::Request& given) {
  HttpRequest request{.method = given.method == "HEAD" ? "GET" : given.method,
                      .path = given.path,
                      .query = {given.params.begin(), given.params.end()},
                      .body = given.body};
  for (const auto& [name, value] : given.headers) request.headers.emplace(ascii_lowercase(name), value);
  for (const auto& [name, field] : given.form.fields) request.form.push_back({name, field.content, false});
  for (const auto& [name, file] : given.form.files) request.form.push_back({name, file.content, true});
  return request;
}

void send(HttpReply reply, httplib::Response& response) {
  for (const auto& [name, value] : reply.headers) response.set_header(name, value);
  if (reply.file.empty()) {
    response.status = reply.status;
    response.set_content(std::move(reply.body), reply.type);
  } else {
    response.set_header("Accept-Ranges", "bytes");
    response.set_file_content(reply.file, reply.type);  // The library chooses between 200 and 206.
  }
}

// The library would take the connection's next request for the body of a DELETE that gives no length.
void state_an_empty_body(httplib::Request& request) {
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    request.set_header("Content-Length", "0");
}

Refusal refusal_for(int status) {
  switch (status) {
    case 404: return {status, "not_found", "there is nothing at this address"};
    case 413:
      return {
          status, "request_too_large",
          concat("the request is too large. JSON or a multipart form may have up to ", kMostBodyBytes >> 20, " MiB")};
    case 414: return {status, "request_too_large", "the address is too long"};
    case 416: return {status, "invalid_range", "the range is not within the file"};
    default:
      return {status, "invalid_request",
              "the request can't be read. Its headers or its body are malformed or cut short"};
  }
}

}  // namespace

class Listener::Server final : public httplib::Server {
 public:
  void close_connections() { connections_.close_all(); }

 private:
  // This override works like the library's own, but keeps track of the socket.
  bool process_and_close_socket(socket_t socket) override {
    connections_.add(socket);
    const auto answer = [&](httplib::Stream& stream, bool is_last, bool& is_closed) {
      connections_.mark_as_active(socket);
      return process_request(stream, "", 0, "", 0, is_last, is_closed, state_an_empty_body);
    };
    const bool served =
        httplib::detail::process_server_socket(svr_sock_, socket, keep_alive_max_count_, keep_alive_timeout_sec_,
                                               read_timeout_sec_, 0, write_timeout_sec_, 0, answer);
    connections_.remove(socket);
    shutdown(socket, SHUT_RDWR);
    close(socket);
    return served;
  }

  Connections connections_;
};

Listener::Listener(const std::string& ip, int port) : server_(std::make_unique<Server>()), ip_(ip), port_(port) {
  server_->new_task_queue = [] { return new Threads; };
  server_->set_tcp_nodelay(true).set_payload_max_length(kMostBodyBytes).set_write_timeout(60s);
  // The default, SO_REUSEPORT, would let two servers share a port and each get some of the requests.
  server_->set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  errno = 0;
  if (port == 0) port_ = server_->bind_to_any_port(ip);
  if (port == 0 ? port_ >= 0 : server_->bind_to_port(ip, port)) return;
  const bool is_the_port = errno == EADDRINUSE || errno == EACCES;
  throw InputError(concat("port ", port, " of ", quote(ip), " can't be listened on: ",
                          is_the_port ? system_message(errno) + ". Choose another with --listen-port"
                                      : "it is no address of this machine. Choose another with --listen-ip"));
}

Listener::~Listener() = default;

std::string Listener::url() const {
  return concat("http://", ip_.find(':') == std::string::npos ? ip_ : "[" + ip_ + "]", ":", port_);
}

std::shared_ptr<void> Listener::start(const HttpHandlers& handlers) {
  using Routing = httplib::Server::HandlerResponse;
  server_->set_pre_routing_handler([handlers](const httplib::Request& request, httplib::Response& response) {
    std::optional<HttpReply> reply = handlers.screen(request_of(request));
    if (!reply && request.get_header_value_u64("Content-Length") > kMostBodyBytes)
      reply = handlers.refuse(refusal_for(413));
    if (!reply) return Routing::Unhandled;
    send(std::move(*reply), response);
    return Routing::Handled;
  });
  const auto answer = [handlers](const httplib::Request& request, httplib::Response& response) {
    send(handlers.answer(request_of(request)), response);
  };
  // The library's regular expressions recurse for each character, so the length is bounded.
  const std::string any = ".{0,1000}";
  server_->Get(any, answer)
      .Post(any, answer)
      .Put(any, answer)
      .Patch(any, answer)
      .Delete(any, answer)
      .Options(any, answer);
  server_->set_error_handler([handlers](const httplib::Request&, httplib::Response& response) {
    if (!response.body.empty()) return Routing::Unhandled;
    response.headers.clear();
    send(handlers.refuse(refusal_for(response.status)), response);
    return Routing::Handled;
  });
  server_->set_logger([handlers](const httplib::Request& request, const httplib::Response& response) {
    handlers.on_reply(request.method, request.path, response.status);
  });

  auto acceptor = std::make_shared<std::thread>([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
  return {nullptr, [this, acceptor](void*) {
            server_->stop();
            server_->close_connections();
            acceptor->join();
          }};
}

}  // namespace mutoscope::server
