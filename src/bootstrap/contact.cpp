#include "bootstrap/contact.hpp"

#include "net/local_socket.hpp"

namespace tutti::bootstrap {

Contact Contact::of(const net::Acceptor& acceptor) noexcept {
  return {.token = acceptor.credentials().token,
          .listen_address = {.local_name = acceptor.local_name(), .address = acceptor.address()}};
}

Contact Contact::read(ByteReader& reader) {
  return {.token = reader.value<std::uint64_t>(),
          .listen_address = {.local_name = reader.value<std::uint64_t>(), .address = reader.value<net::Address>()}};
}

ByteWriter& Contact::write(ByteWriter& writer) const {
  return writer.value(token).value(listen_address.local_name).value(listen_address.address);
}

std::unique_ptr<net::Acceptor> open_acceptor(const Job& job, const net::Address& address) {
  auto acceptor = std::make_unique<net::Acceptor>(credentials_of(job, net::random_bits()));
  if (address) acceptor->open_port(address);
  return acceptor;
}

net::Address chosen_address_or(const Job& job, const net::Address& known) {
  if (job.interface.empty() || !known) return known;
  return net::address_of_interface(job.interface, "TUTTI_SOCKET_IFNAME", known.family());
}

net::Handshake start_handshake(const ListenAddress& rank, const net::Credentials& credentials,
                               const net::Greeting& greeting) {
  Descriptor socket = net::connect_locally(rank.local_name);
  errno = ECONNREFUSED;
  if (!socket && rank.address) socket = net::start_connecting(rank.address);
  if (!socket && is_shortage(errno)) raise_errno("connect to another rank");
  return net::Handshake::initiate(std::move(socket), credentials, greeting);
}

}  // namespace tutti::bootstrap
