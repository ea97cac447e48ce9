#include "net/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/raise.hpp"

namespace tutti::net {
namespace {

/// A key is renewed long before AES-GCM's limit of 2^24.5 records.
constexpr std::uint64_t records_per_key = 1 << 16;

[[noreturn]] void raise_tls_failure() {
  if (is_shortage(errno)) raise_errno("start a TLS session");
  raise(errc::unsupported, "OpenSSL cannot start a TLS 1.3 session with a pre-shared key");
}

}  // namespace

/// What all sessions share, and the functions that OpenSSL calls. It is never freed, as threads may outlast `main`.
struct Tls::Library {
  static const Library& get() {
    static const Library library;
    return library;
  }

  Library() {
    ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
    context = ::SSL_CTX_new(::TLS_method());
    socket = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tutti");
    if (context == nullptr || socket == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
        ::SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
      ::SSL_CTX_free(context);
      ::BIO_meth_free(socket);
      raise_tls_failure();
    }
    ::SSL_CTX_set_num_tickets(context, 0);
    ::SSL_CTX_set_psk_client_callback(context, give_client_key);
    ::SSL_CTX_set_psk_server_callback(context, give_key);
    ::BIO_meth_set_write(socket, write);
    ::BIO_meth_set_read(socket, read);
    ::BIO_meth_set_ctrl(socket, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
  }

  static Tls& owner_of(BIO* bio) noexcept { return *static_cast<Tls*>(::BIO_get_data(bio)); }

  static unsigned give_key(SSL* session, const char* /*identity*/, unsigned char* key, unsigned /*room*/) noexcept {
    const Key& own = owner_of(::SSL_get_rbio(session)).key_;
    std::ranges::copy(own, key);
    return static_cast<unsigned>(own.size());
  }

  static unsigned give_client_key(SSL* session, const char* /*hint*/, char* identity, unsigned identity_room,
                                  unsigned char* key, unsigned room) noexcept {
    ::OPENSSL_strlcpy(identity, "tutti", identity_room);
    return give_key(session, identity, key, room);
  }

  static int write(BIO* bio, const char* bytes, int count) noexcept try {
    owner_of(bio).ciphertext_.append(bytes, count);
    return count;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  /// The end of the stream too is left to `failure_after`, since no rank sends a closing alert.
  static int read(BIO* bio, char* bytes, int room) noexcept {
    const int count = owner_of(bio).take_ciphertext({bytes, static_cast<std::size_t>(room)});
    count > 0 ? BIO_clear_retry_flags(bio) : BIO_set_retry_read(bio);
    return count > 0 ? count : -1;
  }

  SSL_CTX* context = nullptr;
  BIO_METHOD* socket = nullptr;
};

void Tls::FreeSession::operator()(SSL* session) const noexcept { ::SSL_free(session); }

Tls::Tls(int fd, const Key& key, bool is_client) : fd_(fd), key_(key) {
  errno = 0;
  const Library& library = Library::get();
  session_.reset(::SSL_new(library.context));
  BIO* bio = session_ ? ::BIO_new(library.socket) : nullptr;
  if (bio == nullptr) raise_tls_failure();
  ::BIO_set_data(bio, this);
  ::BIO_set_init(bio, 1);
  ::SSL_set_bio(session_.get(), bio, bio);
  // The server has no certificate, and the client trusts none, so only the key will do for either.
  if (is_client) ::SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
  is_client ? ::SSL_set_connect_state(session_.get()) : ::SSL_set_accept_state(session_.get());
}

Tls::~Tls() { ::OPENSSL_cleanse(key_.data(), key_.size()); }

/// OpenSSL's own read-ahead would move all that is left in its buffer for each record.
int Tls::take_ciphertext(std::span<char> room) noexcept {
  if (unread_.empty()) {
    const auto count = static_cast<int>(::recv(fd_, input_->data(), input_->size(), MSG_DONTWAIT));
    // A write that has met a reset leaves only what looks like an orderly end.
    last_read_ = count < 0 ? -errno : (count == 0 && has_write_failed_ ? -ECONNRESET : count);
    unread_ = {input_->data(), static_cast<std::size_t>(std::max(count, 0))};
  }
  const std::size_t taken = unread_.copy(room.data(), room.size());
  unread_.remove_prefix(taken);
  return static_cast<int>(taken);
}

/// What a call of OpenSSL's that gave `result` has to report.
int Tls::failure_after(int result) const noexcept {
  const bool wanted_bytes = ::SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ;
  const bool had_no_memory = ERR_GET_REASON(::ERR_peek_error()) == ERR_R_MALLOC_FAILURE;
  ::ERR_clear_error();
  if (wanted_bytes) return last_read_ > 0 || last_read_ == -EINTR ? -EAGAIN : last_read_;
  return had_no_memory ? -ENOMEM : -EBADMSG;
}

/// In TLS 1.3 the client would be done before the server has checked it. So it waits for one byte more.
int Tls::shake_hands() {
  ::ERR_clear_error();
  errno = 0;
  int result = 1;
  if (!is_confirmed_) {
    char byte = 0;
    const bool is_server = ::SSL_is_server(session_.get()) == 1;
    result = is_server ? ::SSL_write(session_.get(), &byte, 1) : ::SSL_read(session_.get(), &byte, 1);
    is_confirmed_ = result == 1;
  }
  if (result != 1 && errno == ENOMEM) raise_tls_failure();
  if (result != 1) result = failure_after(result);
  const int flushed = flush();
  return flushed < 0 ? flushed : result;
}

/// Returns 0 once the kernel has all the ciphertext.
int Tls::flush() noexcept {
  if (!has_unsent()) return 0;
  const ssize_t sent = ::send(fd_, &ciphertext_[flushed_], ciphertext_.size() - flushed_, MSG_DONTWAIT | MSG_NOSIGNAL);
  has_write_failed_ |= sent < 0 && errno != EAGAIN && errno != EINTR;
  if (sent < 0) return -errno;
  flushed_ += sent;
  if (has_unsent()) return -EAGAIN;
  ciphertext_.clear();
  flushed_ = 0;
  return 0;
}

/// Encrypts up to a batch of `parts`, after their first `skipped` bytes. Returns false if the session has failed.
bool Tls::encrypt(std::span<const iovec> parts, std::size_t skipped) noexcept {
  ::ERR_clear_error();
  if (records_ >= records_per_key) {
    records_ = 0;
    ::SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
  }
  for (const iovec& part : parts) {
    const std::size_t start = std::min(skipped, part.iov_len);
    skipped -= start;
    // A short rest goes along, since it would cost a write of its own.
    const std::size_t room = batch_bytes - std::min(encrypted_, batch_bytes);
    const std::size_t rest = part.iov_len - start;
    const auto count = static_cast<int>(rest <= room + SSL3_RT_MAX_PLAIN_LENGTH ? rest : room);
    if (count > 0 && ::SSL_write(session_.get(), static_cast<const char*>(part.iov_base) + start, count) != count) {
      return false;
    }
    encrypted_ += count;
    records_ += (count / SSL3_RT_MAX_PLAIN_LENGTH) + 1;
    if (std::cmp_less(count, rest)) break;
  }
  return true;
}

int Tls::send(std::span<const iovec> parts) noexcept {
  std::size_t offered = 0;
  for (const iovec& part : parts) offered += part.iov_len;
  std::size_t sent = 0;
  while (sent < offered) {
    const int failure = encrypted_ > 0 || encrypt(parts, sent) ? flush() : -EIO;
    if (failure < 0) return sent > 0 ? static_cast<int>(sent) : failure;
    const std::size_t reported = std::min(encrypted_, offered - sent);
    encrypted_ -= reported;
    sent += reported;
  }
  return static_cast<int>(sent);
}

bool Tls::holds_input() const noexcept {
  return input_ended_ <= 0 || !unread_.empty() || ::SSL_pending(session_.get()) > 0;
}

int Tls::receive(std::span<const iovec> parts) noexcept {
  if (input_ended_ <= 0) return input_ended_;
  ::ERR_clear_error();
  int received = 0;
  for (const iovec& part : parts) {
    for (std::size_t filled = 0; filled < part.iov_len;) {
      const auto room = static_cast<int>(part.iov_len - filled);
      const int count = ::SSL_read(session_.get(), static_cast<char*>(part.iov_base) + filled, room);
      if (count <= 0) {
        const int failure = failure_after(count);
        if (failure != -EAGAIN) input_ended_ = failure;
        return received > 0 ? received : failure;
      }
      filled += count;
      received += count;
    }
  }
  return received;
}

}  // namespace tutti::net
