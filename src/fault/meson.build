sources += files('paxos.cpp')
