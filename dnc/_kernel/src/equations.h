// The Python that this kernel mirrors. Made by `python -m dnc._models`.
#pragma once

namespace dnc {

constexpr char kEquations[] =
    "dnc/_models/controller.py=0e473162d859332a "
    "dnc/_models/dnc.py=d766ad4e3a4200f6 "
    "dnc/_models/layers.py=85d424b0851a2f89 "
    "dnc/_models/lstm.py=ab64a4242797dc17 "
    "dnc/_models/memory.py=2540efe91a979be8 "
    "dnc/_models/ntm.py=45e335668d7a6513 "
    "dnc/_models/regularised.py=d54402a4fc928321 "
    "dnc/_models/sam.py=ac326e3cf3c3673f "
    "dnc/_models/scan.py=e4ac9d059f67a75c "
    "dnc/_models/sdnc.py=5b9cf2eec178b9e2 "
    "dnc/_models/sparse.py=37fdebcda894401f "
    "dnc/addressing.py=4d0a12326ca7c792 ";

}  // namespace dnc
