#pragma once

#include <utility>

namespace tutti {

/// Lets an object sit in a `List` without allocating. `Tag` tells apart the hooks of an object in several lists.
template <class Tag = void>
class Hook {
 public:
  Hook() noexcept = default;
  Hook(const Hook& /*other*/) noexcept {}  // A copy is in no list.
  Hook& operator=(const Hook&) = delete;
  ~Hook() { unlink(); }

  [[nodiscard]] bool is_linked() const noexcept { return next_ != nullptr; }

  void unlink() noexcept {
    if (!is_linked()) return;
    next_->previous_ = previous_;
    previous_->next_ = next_;
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;
  Hook* previous_ = nullptr;
  Hook* next_ = nullptr;
};

/// A queue of objects that it does not own. An object leaves through its own hook, in constant time.
template <class T, class Tag = void>
class List {
 public:
  class Iterator {
   public:
    explicit Iterator(Hook<Tag>* at) noexcept : at_(at) {}
    T& operator*() const noexcept { return static_cast<T&>(*at_); }
    void operator++() noexcept { at_ = at_->next_; }
    [[nodiscard]] bool is_linked() const noexcept { return at_->is_linked(); }
    bool operator==(const Iterator&) const = default;

   private:
    Hook<Tag>* at_;
  };

  List() noexcept { head_.previous_ = head_.next_ = &head_; }
  /// It reaches the head of `other` only through `other`, since `std::vector` moves by `restrict` pointers.
  List(List&& other) noexcept : List() {
    if (other.empty()) return;
    (head_.next_ = std::exchange(other.head_.next_, &other.head_))->previous_ = &head_;
    (head_.previous_ = std::exchange(other.head_.previous_, &other.head_))->next_ = &head_;
  }
  List& operator=(List&&) = delete;
  ~List() { clear(); }

  [[nodiscard]] bool empty() const noexcept { return head_.next_ == &head_; }
  [[nodiscard]] T& front() const noexcept { return static_cast<T&>(*head_.next_); }
  [[nodiscard]] T& back() const noexcept { return static_cast<T&>(*head_.previous_); }
  [[nodiscard]] Iterator begin() const noexcept { return Iterator(head_.next_); }
  [[nodiscard]] Iterator end() const noexcept { return Iterator(&head_); }

  /// Appends `item`, and takes it from any other list with this tag.
  void push_back(T& item) noexcept {
    Hook<Tag>& hook = item;
    hook.unlink();
    hook.previous_ = head_.previous_;
    hook.next_ = &head_;
    head_.previous_->next_ = &hook;
    head_.previous_ = &hook;
  }

  void clear() noexcept {
    while (!empty()) head_.next_->unlink();
  }

  T& pop_front() noexcept {
    T& item = front();
    head_.next_->unlink();
    return item;
  }

 private:
  mutable Hook<Tag> head_;
};

}  // namespace tutti
