// The Python that this kernel mirrors. Made by `python -m dnc._models`.
#pragma once

namespace dnc {

constexpr char kEquations[] =
    "dnc/_models/controller.py=3a76bf9fd0aa9897 "
    "dnc/_models/dnc.py=7c25e5b69b652dfc "
    "dnc/_models/layers.py=8e932e8c4bfd4379 "
    "dnc/_models/lstm.py=6f4a48ab12592fda "
    "dnc/_models/memory.py=7fef39ca7898bbbf "
    "dnc/_models/network.py=569de13e1d85ea12 "
    "dnc/_models/ntm.py=ebb4a3128371b114 "
    "dnc/_models/regularised.py=4d957dc613c30c35 "
    "dnc/_models/sam.py=5caf253141e80679 "
    "dnc/_models/scan.py=7078bc089bae962e "
    "dnc/_models/sdnc.py=5b9cf2eec178b9e2 "
    "dnc/_models/sparse.py=37fdebcda894401f "
    "dnc/addressing.py=4d0a12326ca7c792 ";

}  // namespace dnc
