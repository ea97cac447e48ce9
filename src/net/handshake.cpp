#include "net/handshake.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/raise.hpp"

namespace tutti::net {
namespace {

constexpr std::uint64_t hello_magic = 0x216974747574;  // "tutti!"
constexpr int steps = 4;

Handshake::Status status_after(int error) noexcept {
  return error == ECONNREFUSED ? Handshake::Status::absent : Handshake::Status::broken;
}

}  // namespace

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  while (::getrandom(&bits, sizeof bits, 0) != sizeof bits) {
    if (errno != EINTR) raise_errno("draw a random number");
  }
  return bits;
}

Handshake::Handshake(Descriptor socket, const Credentials& credentials, bool is_initiator) noexcept
    : socket_(std::move(socket)), credentials_(&credentials), is_initiator_(is_initiator) {
  if (!socket_) status_ = status_after(errno);
}

Handshake Handshake::initiate(Descriptor socket, const Credentials& credentials, const Greeting& greeting) {
  Handshake handshake(std::move(socket), credentials, /*is_initiator=*/true);
  const bool wants_tls =
      credentials.wants_tls && greeting.purpose < Purpose::probe && Address::local_of(handshake.socket_);
  handshake.transcript_.hello = {.magic = hello_magic,
                                 .token = credentials.token,
                                 .rank = greeting.rank,
                                 .purpose = greeting.purpose,
                                 .wants_tls = static_cast<std::uint8_t>(wants_tls),
                                 .generation = greeting.generation,
                                 .nonce = {random_bits(), random_bits()}};
  return handshake;
}

Handshake Handshake::respond(Descriptor socket, const Credentials& credentials) {
  return {std::move(socket), credentials, /*is_initiator=*/false};
}

pollfd Handshake::watch() const noexcept {
  const bool writes = tls_ ? tls_->has_unsent() : is_sending();
  return {.fd = socket_.get(), .events = static_cast<short>(writes ? POLLOUT : POLLIN), .revents = 0};
}

Greeting Handshake::greeting() const noexcept {
  const Hello& hello = transcript_.hello;
  return {.rank = hello.rank, .purpose = hello.purpose, .generation = hello.generation};
}

std::span<std::byte> Handshake::message() noexcept {
  if (step_ == 0) return std::as_writable_bytes(std::span(&transcript_.hello, 1));
  if (step_ == 1) return std::as_writable_bytes(std::span(&transcript_.challenge, 1));
  return std::as_writable_bytes(std::span(proof_));
}

Handshake::Proof Handshake::proof_for(int step) const {
  Transcript signed_text = transcript_;
  signed_text.prover = step;
  const std::string& secret = credentials_->secret;
  Proof proof{};
  errno = 0;
  if (::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
             reinterpret_cast<const unsigned char*>(&signed_text), sizeof signed_text, proof.data(),
             nullptr) == nullptr) {
    if (is_shortage(errno)) raise_errno("compute an HMAC");
    raise(errc::unsupported, "OpenSSL cannot compute HMAC-SHA-256");
  }
  return proof;
}

/// Checks the message of this step, and prepares the reply.
void Handshake::on_received() {
  if (step_ == 0) {
    const Hello& hello = transcript_.hello;
    if (hello.magic != hello_magic || hello.purpose > Purpose::ask_for_data) status_ = Status::broken;
    if (hello.token != credentials_->token) verdict_ = Status::absent;
    const std::uint64_t echo = verdict_ == Status::done ? hello.token : ~hello.token;
    transcript_.challenge = {.token = echo, .nonce = {random_bits(), random_bits()}};
  } else if (step_ == 1) {
    if (transcript_.challenge.token != credentials_->token) status_ = Status::absent;
    proof_ = proof_for(step_ + 1);
  } else {
    if (::CRYPTO_memcmp(proof_.data(), proof_for(step_).data(), proof_.size()) != 0) verdict_ = Status::denied;
    proof_ = verdict_ == Status::done ? proof_for(step_ + 1) : Proof();
  }
}

void Handshake::exchange_messages() {
  while (status_ == Status::pending && step_ < steps) {
    const std::span<std::byte> rest = message().subspan(moved_);
    const ssize_t moved = is_sending() ? ::send(socket_.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
                                       : ::recv(socket_.get(), rest.data(), rest.size(), MSG_DONTWAIT);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (moved <= 0) {
      status_ = status_after(moved < 0 ? errno : 0);
      break;
    }
    moved_ += moved;
    if (moved_ < message().size()) continue;
    const bool was_sending = is_sending();
    if (!was_sending) on_received();
    moved_ = 0;
    if (verdict_ != Status::done && (was_sending || step_ + 1 == steps)) status_ = verdict_;
    ++step_;
  }
}

void Handshake::start_tls() {
  if (!tls_) tls_ = std::make_unique<Tls>(socket_.get(), proof_for(steps), /*is_client=*/is_initiator_);
  if (const int result = tls_->shake_hands(); !would_block(result))
    status_ = result == 1 ? Status::done : Status::broken;
}

Handshake::Status Handshake::advance() {
  exchange_messages();
  if (status_ != Status::pending || step_ < steps) return status_;
  if (transcript_.hello.wants_tls == 0) return status_ = Status::done;
  start_tls();
  return status_;
}

}  // namespace tutti::net
