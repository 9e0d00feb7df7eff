#include "guard.h"

#include "core/text.h"
#include "platform/machine.h"
#include "text/base64.h"

namespace mutoscope::server {
namespace {

// The comparison's time depends only on the length of `given`.
bool is_the_key(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

// The key is a bearer token, or the password of HTTP Basic.
std::string key_in(const std::string& authorization) {
  const size_t space = authorization.find(' ');
  const size_t start = authorization.find_first_not_of(' ', space);
  if (start == std::string::npos) return "";
  const std::string scheme = ascii_lowercase(authorization.substr(0, space));
  if (scheme == "bearer") return authorization.substr(start);
  const std::string pair = scheme == "basic" ? from_base64(authorization.substr(start)).value_or("") : "";
  return pair.find(':') == std::string::npos ? "" : pair.substr(pair.find(':') + 1);
}

bool is_cross_site(const HttpRequest& request) {
  const std::string site = request.header("sec-fetch-site");
  const bool follows_a_link =
      request.method == "GET" && request.path == "/" && request.header("sec-fetch-dest") == "document";
  if (!site.empty()) return site != "same-origin" && site != "none" && !follows_a_link;
  // Over plain HTTP to another machine, browsers send only Origin, and not Sec-Fetch-Site.
  const std::string origin = ascii_lowercase(request.header("origin"));
  const std::string host = ascii_lowercase(request.header("host"));
  return request.headers.contains("origin") && origin != "http://" + host && origin != "https://" + host;
}

// Another site can point its own host name at this machine, and its page then counts as ours. That can't be done with
// an IP address.
bool is_own_host(const std::string& host, const std::string& listen_ip) {
  const std::string name =
      ascii_lowercase(host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':')));

  return host.empty() || name == "localhost" || name == ascii_lowercase(listen_ip) || is_ip_address(name);
}

}  // namespace

void check_access(const HttpRequest& request, const std::string& key, const std::string& listen_ip) {
  if (is_cross_site(request))
    throw Refusal(403, "cross_site_request", "another site's page may not use this server. Open the server's own");
  if (key.empty() && !is_own_host(request.header("host"), listen_ip)) {
    throw Refusal(403, "unknown_host",
                  concat("a server with no key does not answer to the name ", quote(request.header("host")),
                         ". Use its IP address or localhost, or start it with --api-key"));
  }
  if (!key.empty() && !is_the_key(key_in(request.header("authorization")), key)) {
    throw Refusal(
        401, "invalid_api_key",
        "the API key is missing or wrong. Send it as `Authorization: Bearer KEY`, or in a browser as the password");
  }
}

bool is_loopback(const std::string& ip) { return ip.starts_with("127.") || ip == "::1" || ip == "localhost"; }

}  // namespace mutoscope::server
