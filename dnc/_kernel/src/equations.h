// The Python that this kernel mirrors. Made by `python -m dnc._models`.
#pragma once

namespace dnc {

constexpr char kEquations[] =
    "dnc/_models/controller.py=0e473162d859332a "
    "dnc/_models/dnc.py=d4f3a81ef591b9c5 "
    "dnc/_models/layers.py=85d424b0851a2f89 "
    "dnc/_models/lstm.py=ab64a4242797dc17 "
    "dnc/_models/memory.py=2540efe91a979be8 "
    "dnc/_models/ntm.py=45e335668d7a6513 "
    "dnc/_models/scan.py=e4ac9d059f67a75c "
    "dnc/addressing.py=4d0a12326ca7c792 ";

}  // namespace dnc
