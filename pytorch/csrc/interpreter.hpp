#pragma once

#include <tutti/async.hpp>
#include <tutti/call_site.hpp>

#include <chrono>
#include <string>

/// All that the backend asks of Python. Each function takes the GIL only on a thread that runs Python code.
namespace tutti::pytorch {

/// Names the folder of PyTorch's own Python files. Call it before `python_call_site`.
void set_torch_folder(const std::string& folder);

/// The innermost line outside PyTorch that this thread is running.
CallSite python_call_site();

/// `work.wait_for(limit)`, which also runs Python's signal handlers, and throws what they raise.
bool wait_interruptibly(const Work& work, std::chrono::duration<double> limit = std::chrono::duration<double>::max());

}  // namespace tutti::pytorch
