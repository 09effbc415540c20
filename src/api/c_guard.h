#pragma once

#include <algorithm>
#include <exception>

#include <string_view>

#include "hwtrace/error.h"
#include "hwtrace/hwtrace.h"

// What the C interface needs so that no exception crosses it.
namespace hwtrace::c_api {

// Thrown when a callback asks to stop.
struct Stopped : std::exception {
  const char* what() const noexcept override { return "a callback stopped it"; }
};

inline void stop_if(int callback_result) {
  if (callback_result != 0) throw Stopped();
}

template <typename T>
T& required(T* pointer) {
  if (pointer == nullptr) throw UsageError("a pointer that must be given is NULL");
  return *pointer;
}

// As snprintf() does.
inline std::size_t copy_text(std::string_view text, char* to, std::size_t size) {
  if (size != 0) *std::copy_n(text.begin(), std::min(text.size(), size - 1), to) = '\0';
  return text.size();
}

template <typename Job>
hwtrace_status guarded(hwtrace_error* error, Job job) noexcept {
  const auto report = [error](hwtrace_status status, const char* message) {
    if (error == nullptr) return status;
    copy_text(message, error->message, sizeof error->message);
    return error->status = status;
  };
  try {
    job();
    return report(HWTRACE_OK, "");
  } catch (const Stopped& stop) {
    return report(HWTRACE_STOPPED, stop.what());
  } catch (const UsageError& failure) {
    return report(HWTRACE_MISUSED, failure.what());
  } catch (const std::exception& failure) {
    return report(HWTRACE_FAILED, failure.what());
  } catch (...) {
    return report(HWTRACE_FAILED, "a callback threw an exception");
  }
}

// A new T from what `make` returns; null after a failure.
template <typename Make>
auto guarded_new(hwtrace_error* error, Make make) {
  decltype(make())* made = nullptr;
  guarded(error, [&] { made = new decltype(make())(make()); });
  return made;
}

}  // namespace hwtrace::c_api
