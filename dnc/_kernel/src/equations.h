// The Python that this kernel mirrors. Made by `python -m dnc._models`.
#pragma once

namespace dnc {

constexpr char kEquations[] =
    "dnc/_models/controller.py=e038bc6b30388eb6 "
    "dnc/_models/dnc.py=7c25e5b69b652dfc "
    "dnc/_models/layers.py=8e932e8c4bfd4379 "
    "dnc/_models/lstm.py=fa453e20cf347f40 "
    "dnc/_models/memory.py=ef83f946d6ac2e76 "
    "dnc/_models/network.py=2dcc5254b1cabff2 "
    "dnc/_models/ntm.py=8002eaeddda7792e "
    "dnc/_models/regularised.py=4d957dc613c30c35 "
    "dnc/_models/sam.py=5caf253141e80679 "
    "dnc/_models/scan.py=7078bc089bae962e "
    "dnc/_models/sdnc.py=5b9cf2eec178b9e2 "
    "dnc/_models/sparse.py=37fdebcda894401f "
    "dnc/addressing.py=4d0a12326ca7c792 ";

}  // namespace dnc
