<?xml version="1.0"?>
<!-- A Puma 560, in metres and radians.

Joint i turns about z of the standard Denavit-Hartenberg frame i - 1. Lengths between the joints
and the limits are those of Corke's Robotics Toolbox. The shapes, masses and motors are ours, and
only resemble the real ones. -->
<robot name="puma560">
  <material name="cream"><color rgba="0.9 0.86 0.76 1"/></material>
  <material name="brown"><color rgba="0.33 0.25 0.2 1"/></material>
  <material name="steel"><color rgba="0.6 0.62 0.66 1"/></material>

  <link name="pedestal">
    <inertial><mass value="20"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 0.02" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.082 0.082 0.55"/></geometry>
      <material name="cream"/>
    </visual>
    <visual>
      <origin xyz="0 0 0.02" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.115 0.115 0.05"/></geometry>
      <material name="cream"/>
    </visual>
  </link>

  <joint name="q1" type="revolute">
    <parent link="pedestal"/><child link="shoulder"/>
    <origin xyz="0 0 0" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.79252680" upper="2.79252680" effort="400" velocity="2"/>
  </joint>
  <link name="shoulder">
    <inertial><mass value="10"/><inertia ixx="0.3" iyy="0.3" izz="0.3" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 0.58" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.09 0.09 0.1"/></geometry>
      <material name="cream"/>
    </visual>
    <visual>
      <origin xyz="0 0.1 0.67183" rpy="1.5707963267948966 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.098 0.098 0.275"/></geometry>
      <material name="cream"/>
    </visual>
  </link>

  <joint name="q2" type="revolute">
    <parent link="shoulder"/><child link="upper_arm"/>
    <origin xyz="0 0 0.67183" rpy="1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-0.78539816" upper="3.92699082" effort="400" velocity="2"/>
  </joint>
  <link name="upper_arm">
    <inertial><origin xyz="0.07 0 0.24"/><mass value="17"/><inertia ixx="0.5" iyy="0.5" izz="0.5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <geometry><mesh filename="upper_arm.obj"/></geometry>
      <material name="cream"/>
    </visual>
  </link>

  <joint name="q3" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/>
    <origin xyz="0.4318 0 0" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-3.92699082" upper="0.78539816" effort="200" velocity="2.5"/>
  </joint>
  <link name="forearm">
    <inertial><origin xyz="0.02 0.08 0.15"/><mass value="5"/><inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <geometry><mesh filename="forearm.obj"/></geometry>
      <material name="cream"/>
    </visual>
  </link>

  <joint name="q4" type="revolute">
    <parent link="forearm"/><child link="wrist_roll"/>
    <origin xyz="0.0203 0 0.15005" rpy="-1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.91986218" upper="2.96705973" effort="50" velocity="4"/>
  </joint>
  <link name="wrist_roll">
    <inertial><origin xyz="0 0 0.39"/><mass value="0.8"/><inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 0.35" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.041 0.041 0.075"/></geometry>
      <material name="steel"/>
    </visual>
  </link>

  <joint name="q5" type="revolute">
    <parent link="wrist_roll"/><child link="wrist_bend"/>
    <origin xyz="0 0 0.4318" rpy="1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.74532925" upper="1.74532925" effort="50" velocity="4"/>
  </joint>
  <link name="wrist_bend">
    <inertial><mass value="0.4"/><inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 -0.037" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.036 0.036 0.074"/></geometry>
      <material name="brown"/>
    </visual>
  </link>

  <joint name="q6" type="revolute">
    <parent link="wrist_bend"/><child link="flange"/>
    <origin xyz="0 0 0" rpy="-1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-4.64257581" upper="4.64257581" effort="50" velocity="4"/>
  </joint>
  <link name="flange">
    <inertial><origin xyz="0 0 0.04"/><mass value="0.1"/><inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 0.026" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.024 0.024 0.03"/></geometry>
      <material name="steel"/>
    </visual>
  </link>

  <!-- Trim. PyBullet gives a link one colour, so these are links of their own. -->
  <joint name="foot_mount" type="fixed">
    <parent link="pedestal"/><child link="foot"/><origin xyz="0 0 0"/>
  </joint>
  <link name="foot">
    <inertial><mass value="1"/><inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 0" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.19 0.19 0.02"/></geometry>
      <material name="brown"/>
    </visual>
    <visual>
      <origin xyz="0 0 0.555" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.095 0.095 0.03"/></geometry>
      <material name="brown"/>
    </visual>
    <visual>
      <origin xyz="-0.115 0 0.27" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.055 0.055 0.27"/></geometry>
      <material name="brown"/>
    </visual>
  </link>

  <joint name="caps_mount" type="fixed">
    <parent link="upper_arm"/><child link="caps"/><origin xyz="0 0 0"/>
  </joint>
  <link name="caps">
    <inertial><mass value="0.1"/><inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual>
      <origin xyz="0 0 0.175" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.085 0.085 0.122"/></geometry>
      <material name="brown"/>
    </visual>
    <visual>
      <origin xyz="0.4318 0 0.097" rpy="0 0 0"/>
      <geometry><mesh filename="cylinder.obj" scale="0.05 0.05 0.2"/></geometry>
      <material name="brown"/>
    </visual>
    <visual>
      <origin xyz="0.235 0 0.29"/>
      <geometry><box size="0.2 0.035 0.002"/></geometry>
      <material name="brown"/>
    </visual>
  </link>
</robot>
